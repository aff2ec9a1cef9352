apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: redisclaims.raywarden.dev
  labels:
    raywarden.dev/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: raywarden.dev
  scope: Namespaced
  names: {kind: RedisClaim, plural: redisclaims, singular: redisclaim}
  versions:
    # No status subresource: only raywarden writes claims, and each change must be one atomic write.
    - name: v1alpha1
      served: true
      storage: true
      # Kubernetes 1.30 ignores this.
      selectableFields:
        - jsonPath: .spec.storageNamespace
      additionalPrinterColumns:
        - {name: Cluster-Namespace, type: string, jsonPath: .spec.cluster.namespace}
        - {name: Cluster, type: string, jsonPath: .spec.cluster.name}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Purgeable, type: string, jsonPath: '.status.conditions[?(@.type=="Purgeable")].status'}
        - {name: Redis, type: string, jsonPath: .spec.redis}
        - {name: Storage-Namespace, type: string, jsonPath: .spec.storageNamespace}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Attempts, type: integer, jsonPath: .status.attempts, priority: 1}
        - {name: Next-Attempt, type: string, jsonPath: .status.nextAttempt, priority: 1}
        - {name: Last-Error, type: string, jsonPath: .status.lastError, priority: 1}
      schema:
        openAPIV3Schema:
          description: One Ray cluster keeps state under one storage namespace on one Redis.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [cluster, redis, storageNamespace]
              properties:
                cluster:
                  type: object
                  required: [namespace, name, uid]
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    uid: {type: string}
                namespaceUID:
                  description: A later namespace of the same name is another namespace.
                  type: string
                redis:
                  description: host:port, or rediss://host:port. A Service is name.namespace.svc.
                  type: string
                  pattern: '^(rediss://)?[^/@,\s]+:[0-9]{1,5}$'
                storageNamespace: {type: string}
                service:
                  description: The Service with a selector that the Redis was last seen behind.
                  type: object
                  required: [namespace, name]
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    namespaceUID: {type: string}
                    selector: {type: string, description: A digest.}
                headPods:
                  type: array
                  items:
                    type: object
                    required: [name, uid]
                    properties:
                      name: {type: string}
                      uid: {type: string}
                annotations:
                  description: The cluster's annotations that bear on cleanup.
                  type: object
                  additionalProperties: {type: string}
                owner: &owner
                  description: The RayService or RayJob that owns the cluster.
                  type: object
                  properties:
                    kind: {type: string}
                    name: {type: string}
                    uid: {type: string}
                ownerAnnotations:
                  type: object
                  additionalProperties: {type: string}
                ownerGone: {type: boolean}
                access:
                  description: Where the credentials come from, and what a Job needs. No values.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                # What follows is in the spec because backup tools drop the status.
                knownHeads:
                  description: The heads that have used the state for this cluster or a sharer.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      ip: {type: string}
                headsBeganAt: {type: string, format: date-time}
                headsEndedAt: {type: string, format: date-time}
                contested: {type: boolean, description: Something wrote after those heads ended.}
                server: &server
                  description: A Redis server on which the keys were seen.
                  type: object
                  properties:
                    ids: {type: array, items: {type: string}}
                    upSince: {type: string, format: date-time}
                    seenAt: {type: string, format: date-time}
                seenBehind: {type: string, description: The Service's selector at that time.}
                hasNodes: {type: boolean, description: Ray's NODE table was among the keys.}
                leftOn: {type: array, items: *server, description: These may still have a copy.}
                claimUID: {type: string, description: Not the claim's UID once it is restored.}
                namespaceGone: {type: boolean}
                retained: {type: boolean, description: Repeats the phase.}
                deletedAt: {type: string, format: date-time}
                ownerDeletedAt: {type: string, format: date-time}
                attached: {type: boolean, description: Not set while raywarden is uninstalled.}
                keptForOwner: {type: boolean, description: The owner still pins the name.}
                purgeAsked: {type: boolean, description: Its retention has been ended.}
                expired: {type: boolean, description: That was by retain-for.}
                retention:
                  description: As raywarden retain asked for it. Zero seconds are for ever.
                  type: object
                  required: [at]
                  properties:
                    at: {type: string, format: date-time}
                    seconds: {type: integer}
                    annotated: {type: integer}
                attempt: {type: string, description: How its RayJob's attempt ended.}
                earlierOwners: {type: array, items: *owner, description: Of state that it took over.}
                unswitched: {type: boolean, description: Fault tolerance is not switched on.}
            status:
              type: object
              properties:
                phase: {type: string, enum: [Active, Cleaning, Owed, Retained]}
                since: {type: string, format: date-time, description: When the phase began.}
                deadline: {type: string, format: date-time}
                lastError: {type: string}
                attempts: {type: integer}
                nextAttempt: {type: string, format: date-time}
                deletedBy: {type: string, description: From an audit event. It decides nothing.}
                route: {type: string, enum: [direct, job]}
                failed: {type: boolean, description: Waiting for the deadline cannot help.}
                settled: {type: boolean, description: Ends once the cluster is released.}
                observedGeneration: {type: integer, description: When observedHead last changed.}
                observedHead: {type: string, description: A digest of the head's part of the spec.}
                queued: {type: boolean, description: It takes turns with others on its server.}
                routine: {type: boolean, description: The next look may wait for others.}
                awaitsItsHead: {type: boolean, description: It knows only heads of other clusters.}
                keyTTLSeconds: {type: integer, description: Set while the keys may carry a TTL.}
                keyTTLFailed: {type: boolean, description: The TTL could not be renewed or cleared.}
                serviceMissingSince: {type: string, format: date-time}
                obstacle: {type: string, description: Why it is owed though nothing has failed.}
                heldUntil: {type: string, format: date-time, description: In case of a restore.}
                probed: {type: string, description: A digest of what the last preflight tried.}
                publicError: {type: string, description: lastError as its tenant may see it.}
                sharedWith: {type: string, description: Running clusters in the same namespace.}
                holdsHeadsUntil: {type: string, format: date-time}
                cameBefore: {type: array, items: {type: string}, description: Sharers that lived then.}
                waitsFor: {type: string, description: The claim that holds this cluster's head.}
                waitsUntil: {type: string, format: date-time}
                size:
                  description: Of the keys when they were last looked at. No bytes means unknown.
                  type: object
                  properties:
                    at: {type: string, format: date-time}
                    bytes: {type: integer}
                    memory:
                      type: object
                      required: [used]
                      properties:
                        used: {type: integer}
                        limit: {type: integer}
                waitReported: {type: boolean}
                expiryWarnedAt: {type: string, format: date-time}
                expiryAnnounced: {type: string, format: date-time}
                keptAt: {type: string, format: date-time, description: It is checked from then on.}
                lost: {type: string, description: How state that was to stay was found missing.}
                secretsTrustedUntil: {type: string, format: date-time, description: If they change.}
                published: {type: string, description: A digest of its RedisClaimView.}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      lastProbeTime: {type: string, format: date-time}
                jobsStarted: {type: integer}
                job:
                  description: The Job that is under way. Only this UID's outcome counts.
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    uid: {type: string}
                    because: {type: string}
                    lastSeen: {type: string}
                    cancelled: {type: boolean}
                    startedAt: {type: string, format: date-time}
                    late: {type: boolean}
