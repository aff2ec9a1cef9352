# The whole step for each situation of the table in test_decide.py, as whole_step.py shows it.
the sweep sees no claim:
  step: NeedManifest
a new claim:
  step: Store
credentials were read:
  step: CopyCredentials
no finalizer:
  step: Adopt
  obj: RayCluster
  metadata:
    finalizers:
    - raywarden.dev/redis-cleanup
no label:
  step: Adopt
  obj: RayCluster
  metadata:
    labels:
      raywarden.dev/claimed: 'true'
a misspelt mode:
  step: Report
  reports:
  - 'InvalidSetting on RayCluster ray: Annotation raywarden.dev/cleanup is ''x'', but must be one of best-effort,
    strict, retain-on-failure, retain. The Redis state will be retained.'
a namesake's head:
  step: Report
  reports:
  - 'HeadHeld on RayCluster ray: An earlier cluster of this name left its head behind: head pod head is still Terminating.
    KubeRay counts it as this cluster''s head, and starts no other until it is gone.'
peers are unknown:
  step: NeedPeers
due for its hourly read:
  step: Schedule
  changes:
    nextAttempt: '1970-01-12T14:34:40.000000Z'
    routine: true
at rest:
  step: Wait
at rest, in the sweep:
  step: Wait
a TTL is asked for:
  step: NeedEvictionPolicy
a TTL is recorded first:
  step: Update
  changes:
    keyTTLSeconds: 86400
a TTL is agreed:
  step: SetTTL
  seconds: 86400
a TTL is taken back:
  step: ClearTTL
a peer has not been told:
  step: Wake
  wake:
  - other
not yet tried:
  step: NeedProbe
tried:
  step: Probed
  changes:
    conditions:
    - type: Purgeable
      status: 'False'
      reason: CredentialsRefused
      message: . Correct the password or the username, in the cluster or in its Secret.
      lastTransitionTime: '1970-01-12T13:46:40Z'
      lastProbeTime: '1970-01-12T13:46:40Z'
    probed: 9978556af047
  reports:
  - 'RedisCleanupAtRisk: Deleting this cluster may not purge storage namespace ''uid'' on redis:6379: . Correct
    the password or the username, in the cluster or in its Secret.'
only a Job can try:
  step: NeedProbeJob
and none may:
  step: Probed
  changes:
    conditions:
    - type: Purgeable
      status: Unknown
      reason: NotChecked
      message: the cleanup route is job.
      lastTransitionTime: '1970-01-12T13:46:40Z'
      lastProbeTime: '1970-01-12T13:46:40Z'
    probed: 6d7e6070543c
none has:
  step: StartProbeJob
one has, long ago:
  step: DeleteProbeJob
its head runs:
  step: DeletePods
just deleted:
  step: Update
  changes:
    phase: Cleaning
    since: '1970-01-12T13:46:40.000000Z'
it has waited a while:
  step: Announce
  changes:
    waitReported: true
  reports:
  - 'Normal RedisCleanupWaiting on RayCluster ray: The deletion of RayCluster ray waits for its Redis cleanup: the
    purge is under way. It is released by 1970-01-12T13:51:34Z at the latest, and sooner with a lower ray.io/gcs-ft-deletion-timeout.
    For more: raywarden explain -n team ray'
its tenant's view is out of date:
  step: Publish
its Redis was uninstalled too:
  step: StayOwed
  changes:
    lastError: its Service team/redis does not exist
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: ServiceGone
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Nothing to do for storage namespace ''uid'' on redis.team.svc:6379: its Service team/redis
    does not exist, so the Redis has probably been uninstalled too. If it comes back, claim ray-ef45ed501ba1 purges
    the keys. If it never will: raywarden forget ray-ef45ed501ba1'
which strict does not accept:
  step: Fail
  changes:
    failed: true
    lastError: its Service team/redis does not exist
    nextAttempt: '1970-01-12T13:46:45.000000Z'
its head is ending:
  step: Wait
retain:
  step: Retain
  changes:
    deadline: null
    keptAt: '1970-01-12T13:46:40.000000Z'
    phase: Retained
    retained: true
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379, because the cleanup mode is retain. Claim
    ray-6e456ec088e7 lists it; to purge it later: raywarden retry --purge-retained ray-6e456ec088e7'
retain, with a Job:
  step: CancelJob
its head is gone:
  step: NeedUsers
clusters are known:
  step: NeedSharers
  changes:
    attempts: 1
  may_dial: true
  confirms: true
on a second attempt:
  step: NeedSharers
  changes:
    attempts: 2
  may_dial: true
  confirms: true
on a late one:
  step: NeedSharers
  changes:
    attempts: 1
  may_dial: true
  confirms: true
whose claim says less than is known:
  step: Store
the claim is confirmed:
  step: NeedSharers
  may_dial: true
it is not due:
  step: Wait
nobody needs it:
  step: NeedKeys
keys are found:
  step: Purge
the answer is old:
  step: WatchForWriters
it is late:
  step: WatchForWriters
  seconds: 6.0
and watched:
  step: EndWatch
and quiet:
  step: Purge
purged:
  step: Succeed
  changes:
    route: direct
    settled: true
  reports:
  - 'RedisCleanupSucceeded: Purged storage namespace ''uid'' on redis:6379. Removed 5 keys.'
a live sharer:
  step: HandOver
  changes:
    settled: true
  reports:
  - 'SharedStorageNamespace on RayCluster other: other shares storage namespace ''uid'' on redis:6379 with RayCluster
    ray, and may come up with its apps and actors. The keys stay until the last of them is gone.'
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: it is in use by RayCluster other, whose
    claim now accounts for it.'
  wake:
  - other
a retained sharer:
  step: HandOver
  changes:
    settled: true
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: it is retained for RayCluster other, whose
    claim now accounts for it.'
  wake:
  - other
whose claim has ended:
  step: Schedule
  changes:
    lastError: the state is retained for RayCluster team/other
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    phase: Owed
    publicError: the state is retained for RayCluster other
    sharedWith: Other
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: it is retained for RayCluster other. Claim
    ray-6e456ec088e7 stays owed.'
a sharer's head:
  step: Schedule
  changes:
    lastError: the state is still used by the head pod of RayCluster team/other
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    phase: Owed
    publicError: the state is still used by the head pod of RayCluster other
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: it is still used by the head pod of RayCluster
    other. Claim ray-6e456ec088e7 stays owed.'
perhaps another server:
  step: Schedule
  changes:
    lastError: the state is in use by RayCluster team/other
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    phase: Owed
    publicError: the state is in use by RayCluster other
    sharedWith: Other
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'SharedStorageNamespace on RayCluster other: other shares storage namespace ''uid'' on redis:6379 with RayCluster
    ray, and may come up with its apps and actors. The keys stay until the last of them is gone.'
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: it is in use by RayCluster other. Claim
    ray-6e456ec088e7 stays owed.'
a writer:
  step: StayOwed
  changes:
    contested: true
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: ForeignWriter
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupFailed: Kept storage namespace ''uid'' on redis:6379: . Claim ray-6e456ec088e7 stays owed. If that
    head is to have the state: raywarden forget ray-6e456ec088e7'
only our heads:
  step: Purge
an earlier stranger:
  step: WatchForWriters
  seconds: 6.0
a later stranger:
  step: StayOwed
  changes:
    holdsHeadsUntil: null
    lastError: 'a Ray head that is not this cluster''s has taken the state over: ''other-head-b'' at 10.0.0.1, started
      1970-01-12T13:46:37Z'
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: TakenOver
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''pinned'' on redis:6379: a Ray head that is not this cluster''s
    has taken the state over: ''other-head-b'' at 10.0.0.1, started 1970-01-12T13:46:37Z. Claim ray-63b7fad5dca9
    stays owed. If that head is to have the state: raywarden forget ray-63b7fad5dca9'
a later stranger on a UID:
  step: StayOwed
  changes:
    lastError: 'a Ray head that is not this cluster''s has taken the state over: ''other-head-b'' at 10.0.0.1, started
      1970-01-12T13:46:37Z'
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: TakenOver
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: a Ray head that is not this cluster''s has
    taken the state over: ''other-head-b'' at 10.0.0.1, started 1970-01-12T13:46:37Z. Claim ray-6e456ec088e7 stays
    owed. If that head is to have the state: raywarden forget ray-6e456ec088e7'
only a stranger:
  step: StayOwed
  changes:
    holdsHeadsUntil: null
    lastError: 'no head of this cluster ever ran on it, and another did: ''other'' at 10.0.0.1, started 1970-01-12T13:45:01Z'
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: TakenOver
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''pinned'' on redis:6379: no head of this cluster ever ran on it,
    and another did: ''other'' at 10.0.0.1, started 1970-01-12T13:45:01Z. Claim ray-63b7fad5dca9 stays owed. If
    that head is to have the state: raywarden forget ray-63b7fad5dca9'
a table that cannot be read:
  step: StayOwed
  changes:
    lastError: nothing shows whose state it is, since Ray's NODE table has too many rows
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: Unknown
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: nothing shows whose state it is, since Ray''s
    NODE table has too many rows. Claim ray-6e456ec088e7 stays owed. To leave the keys and drop the claim: raywarden
    forget ray-6e456ec088e7'
and is watched in vain:
  step: StayOwed
  changes:
    lastError: nothing shows whose state it is, since Ray's NODE table has too many rows
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: Unknown
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: nothing shows whose state it is, since Ray''s
    NODE table has too many rows. Claim ray-6e456ec088e7 stays owed. To leave the keys and drop the claim: raywarden
    forget ray-6e456ec088e7'
its owner still pins it:
  step: Schedule
  changes:
    keptAt: '1970-01-12T13:46:40.000000Z'
    keptForOwner: true
    lastError: the state is still pinned by the owner of RayCluster ray
    nextAttempt: '1970-01-12T13:46:45.000000Z'
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: it is still pinned by the owner of RayCluster
    ray. Claim ray-6e456ec088e7 stays owed.'
a sharer's server was another, long ago:
  step: Update
  changes:
    keptAt: '1970-01-12T13:46:40.000000Z'
no fault tolerance:
  step: StayOwed
  changes:
    lastError: its head used Redis without the fault-tolerance switch, so raywarden only lists it
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: NoFaultTolerance
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: its head used Redis without the fault-tolerance
    switch, so raywarden only lists it. Claim ray-6e456ec088e7 stays owed. To leave the keys and drop the claim:
    raywarden forget ray-6e456ec088e7'
and no keys:
  step: Purge
a copy is left elsewhere:
  step: StayOwed
  changes:
    lastError: a copy may be left on server first, where the address once led
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: CopyLeft
    phase: Owed
    route: direct
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSucceeded: Purged storage namespace ''uid'' on redis:6379. None are left.'
  - 'RedisCleanupSkipped: Claim ray-6e456ec088e7 stays owed: a copy may be left on server first, where the address
    once led. Once that is gone: raywarden forget ray-6e456ec088e7'
and is now seen gone:
  step: Succeed
  changes:
    route: direct
    settled: true
  reports:
  - 'RedisCleanupSucceeded: Purged storage namespace ''uid'' on redis:6379. None are left.'
no keys on a new server behind a Service:
  step: NeedRedisPod
  changes:
    route: direct
whose only pod has restarted:
  step: WriteOff
  changes:
    route: direct
    settled: true
  reports:
  - 'RedisCleanupSkipped: Nothing to do for storage namespace ''uid'' on redis:6379: the only pod behind its Service
    has restarted without its data, since the keys were last seen on server first at 1970-01-12T13:45:40Z.'
whose pod has run all along:
  step: StayOwed
  changes:
    lastError: the keys were last seen on server first at 1970-01-12T13:45:40Z, and that address now leads to server
      second, which has none
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: KeysNotFound
    phase: Owed
    route: direct
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupFailed: Found nothing to purge in storage namespace ''uid'' on redis:6379, but the keys were last
    seen on server first at 1970-01-12T13:45:40Z, and that address now leads to server second, which has none. Claim
    ray-6e456ec088e7 lists them until it is forgotten. With the address of the server that has them: `raywarden
    purge --address=redis:6379 --storage-namespace=uid --own-head=ray-head --own-head=ray-head-a=10.0.0.1 --own-heads-ended=1970-01-12T13:46:35Z`'
no keys where they were:
  step: Succeed
  changes:
    route: direct
    settled: true
  reports:
  - 'RedisCleanupSucceeded: Purged storage namespace ''uid'' on redis:6379. None are left.'
no keys on another server:
  step: StayOwed
  changes:
    lastError: the keys were last seen on server first at 1970-01-01T00:00:00Z, and that address now leads to server
      second, which has none
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: KeysNotFound
    phase: Owed
    route: direct
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupFailed: Found nothing to purge in storage namespace ''uid'' on redis:6379, but the keys were last
    seen on server first at 1970-01-01T00:00:00Z, and that address now leads to server second, which has none. Claim
    ray-6e456ec088e7 lists them until it is forgotten. With the address of the server that has them: `raywarden
    purge --address=redis:6379 --storage-namespace=uid --own-head=ray-head --own-head=ray-head-a=10.0.0.1 --own-heads-ended=1970-01-12T13:46:35Z`'
nor a week later:
  step: StayOwed
  changes:
    lastError: the keys were last seen on server first at 1970-01-01T00:00:00Z, and that address now leads to server
      second, which has none
    nextAttempt: '1970-01-12T14:46:40.000000Z'
    route: direct
the keys on another server:
  step: Relocate
  changes:
    server:
      ids:
      - second
a wrong password:
  step: Fail
  changes:
    failed: true
    nextAttempt: '1970-01-12T13:46:45.000000Z'
too busy:
  step: Schedule
  changes:
    nextAttempt: '1970-01-12T13:46:45.000000Z'
    queued: true
a Job is asked for:
  step: StartJob
  because: raywarden.dev/cleanup-route is job
no direct route:
  step: StartJob
a Service may be gone:
  step: NeedService
no Job can ever run:
  step: Fail
  changes:
    failed: true
    lastError: 'raywarden.dev/cleanup-route is job, and no Job can run: '
    nextAttempt: '1970-01-12T13:46:45.000000Z'
no Job can run yet:
  step: Schedule
  changes:
    lastError: 'raywarden.dev/cleanup-route is job, and no Job can run: '
    nextAttempt: '1970-01-12T13:46:45.000000Z'
a late Job must wait its turn:
  step: Schedule
  changes:
    lastError: 'raywarden.dev/cleanup-route is job, and its Job waits for its turn: '
    nextAttempt: '1970-01-12T13:46:45.000000Z'
    queued: true
a Job exists:
  step: NeedJob
it runs:
  step: AwaitJob
  changes:
    job:
      name: job
      uid: uid
      because: raywarden.dev/cleanup-route is job
      lastSeen: running
    lastError: 'raywarden.dev/cleanup-route is job; Job job has not finished: running'
    nextAttempt: '1970-01-12T13:46:45.000000Z'
its pod has started:
  step: NeedUsers
and nobody needs the state:
  step: GoAhead
but its deadline is near:
  step: AwaitJob
  changes:
    job:
      name: job
      uid: uid
      because: raywarden.dev/cleanup-route is job
      lastSeen: running
    lastError: 'raywarden.dev/cleanup-route is job; Job job has not finished: running'
    nextAttempt: '1970-01-12T13:46:45.000000Z'
it may just have purged:
  step: AwaitJob
  changes:
    lastError: 'Job job has not finished: running'
    nextAttempt: '1970-01-12T13:46:45.000000Z'
it runs, and a sharer appears:
  step: CancelJob
it was being cancelled:
  step: CancelJob
it succeeded:
  step: Succeed
  changes:
    job: null
    settled: true
  reports:
  - 'RedisCleanupSucceeded: Purged storage namespace ''uid'' on redis:6379. '
it failed:
  step: Fail
  changes:
    failed: true
    job: null
    lastError: ' (a Job was used because )'
    nextAttempt: '1970-01-12T13:46:45.000000Z'
    queued: true
it found a stranger:
  step: StayOwed
  changes:
    job: null
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: TakenOver
    phase: Owed
    queued: true
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: . Claim ray-6e456ec088e7 stays owed. If
    that head is to have the state: raywarden forget ray-6e456ec088e7'
it found another server:
  step: StayOwed
  changes:
    job: null
    lastError: the keys were last seen on server first at 1970-01-01T00:00:00Z, and that address now leads to server
      second, which has none
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: KeysNotFound
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupFailed: Found nothing to purge in storage namespace ''uid'' on redis:6379, but the keys were last
    seen on server first at 1970-01-01T00:00:00Z, and that address now leads to server second, which has none. Claim
    ray-6e456ec088e7 lists them until it is forgotten. With the address of the server that has them: `raywarden
    purge --address=redis:6379 --storage-namespace=uid --own-head=ray-head --own-head=ray-head-a=10.0.0.1 --own-heads-ended=1970-01-12T13:46:35Z`'
its proxy runs on:
  step: CancelJob
settled:
  step: Release
  obj: RayCluster
  finalizers:
  - raywarden.dev/redis-cleanup
  - ray.io/gcs-ft-redis-cleanup-finalizer
settled, with a password:
  step: NeedCopy
whose copy is out of date:
  step: Store
whose copy is current:
  step: Release
  obj: RayCluster
  finalizers:
  - raywarden.dev/redis-cleanup
  - ray.io/gcs-ft-redis-cleanup-finalizer
settled, after a Job:
  step: NeedPurgePods
a purge pod runs:
  step: Wait
KubeRay's Job may come:
  step: StopKubeRayJob
it is forestalled before any pod is deleted:
  step: StopKubeRayJob
it is held, and nothing has failed:
  step: Purge
it is held, and our password is refused:
  step: LetKubeRayPurge
it is held, and our Job gets no pod:
  step: LetKubeRayPurge
we have failed, and nobody has been asked:
  step: NeedUsers
we have failed, and the state is shared:
  step: HandOver
  changes:
    failed: null
    settled: true
  reports:
  - 'SharedStorageNamespace on RayCluster other: other shares storage namespace ''uid'' on redis:6379 with RayCluster
    ray, and may come up with its apps and actors. The keys stay until the last of them is gone.'
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: it is in use by RayCluster other, whose
    claim now accounts for it.'
  wake:
  - other
no claim can be made:
  step: NeedNamesakes
and nothing else has its name:
  step: LetKubeRayPurge
but something has:
  step: Wait
KubeRay's Job runs:
  step: StopKubeRayJob
  is_final: true
it is stopping:
  step: Wait
failed:
  step: GiveUp
  changes:
    nextAttempt: null
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupFailed: Cleanup of storage namespace ''uid'' on redis:6379 failed: it broke. The cluster is released,
    and claim ray-6e456ec088e7 stays owed and is retried. To finish by hand: `raywarden purge --address=redis:6379
    --storage-namespace=uid --own-head=ray-head --own-head=ray-head-a=10.0.0.1 --own-heads-ended=1970-01-12T13:46:35Z`'
failed, and KubeRay's Job runs:
  step: Wait
failed, and its Job succeeded:
  step: Succeed
  changes:
    failed: null
    lastError: null
    nextAttempt: null
    settled: true
  reports:
  - 'RedisCleanupSucceeded: KubeRay''s cleanup Job  purged storage namespace ''uid'' on redis:6379.'
but a copy is left elsewhere:
  step: StayOwed
  changes:
    failed: null
    lastError: a copy may be left on server first, where the address once led
    nextAttempt: '1970-01-12T13:46:41.000000Z'
    obstacle: CopyLeft
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSucceeded: KubeRay''s cleanup Job  purged storage namespace ''uid'' on redis:6379.'
  - 'RedisCleanupSkipped: Claim ray-6e456ec088e7 stays owed: a copy may be left on server first, where the address
    once led. Once that is gone: raywarden forget ray-6e456ec088e7'
failed, as did its Job:
  step: GiveUp
  changes:
    nextAttempt: null
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupFailed: Cleanup of storage namespace ''uid'' on redis:6379 failed: it broke. The cluster is released,
    and claim ray-6e456ec088e7 stays owed and is retried. To finish by hand: `raywarden purge --address=redis:6379
    --storage-namespace=uid --own-head=ray-head --own-head=ray-head-a=10.0.0.1 --own-heads-ended=1970-01-12T13:46:35Z`'
the deadline:
  step: GiveUp
  changes:
    failed: true
    lastError: head pod head still exists
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupDeadlineExceeded: Cleanup of storage namespace ''uid'' on redis:6379 did not finish within 300
    s: head pod head still exists. The cluster is released, and claim ray-6e456ec088e7 stays owed and is retried.
    To finish by hand: `raywarden purge --address=redis:6379 --storage-namespace=uid --own-head=ray-head --own-head=ray-head-a=10.0.0.1
    --own-head=hidden:1f13dd6b98:1f13dd6b98:1f13dd6b98`'
the deadline, warned:
  step: Release
  obj: RayCluster
  finalizers:
  - raywarden.dev/redis-cleanup
  - ray.io/gcs-ft-redis-cleanup-finalizer
strict, warned:
  step: Wait
nothing to purge:
  step: Report
  reports:
  - 'RedisCleanupSkipped on RayCluster ray: Nothing to purge: it uses no Redis. KubeRay''s cleanup finalizer is
    removed.'
no claim at the deadline:
  step: Report
  reports:
  - 'RedisCleanupDeadlineExceeded on RayCluster ray: Cleanup did not finish within 300 s, and no claim can be derived:
    it has no Redis that can be reached from outside its head pod. The cluster is released. To look for keys that
    it left: raywarden orphans --help'
claims are refused:
  step: Wait
claims are refused at the deadline:
  step: Report
  reports:
  - 'RedisCleanupDeadlineExceeded on RayCluster ray: Cleanup of storage namespace ''uid'' on redis:6379 did not
    finish within 300 s: quota. The cluster is released, and claim ray-6e456ec088e7 is retried once that is mended.
    To finish by hand: `raywarden purge --address=redis:6379 --storage-namespace=uid --own-head=ray-head --own-head=ray-head-a=10.0.0.1
    --own-heads-ended=1970-01-12T13:46:35Z`'
released:
  step: End
deleted by hand:
  step: Forget
  changes:
    nextAttempt: null
    settled: true
  reports:
  - 'RedisCleanupSkipped: Owed claim ray-6e456ec088e7 was deleted, so nothing tracks or protects the keys of storage
    namespace ''uid'' on redis:6379 any more. To remove them: `raywarden purge --address=redis:6379 --storage-namespace=uid
    --own-head=ray-head --own-head=ray-head-a=10.0.0.1 --own-heads-ended=1970-01-12T13:46:35Z`'
perhaps being restored:
  step: StayOwed
  changes:
    holdsHeadsUntil: null
    lastError: its cluster is missing and may yet be restored from a backup, so nothing is purged before 1970-01-12T13:47:40Z
    nextAttempt: '1970-01-12T13:46:45.000000Z'
    obstacle: PossibleRestore
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''pinned'' on redis:6379: its cluster is missing and may yet be
    restored from a backup, so nothing is purged before 1970-01-12T13:47:40Z. Claim ray-63b7fad5dca9 stays owed.'
on a UID too:
  step: StayOwed
  changes:
    lastError: its cluster is missing and may yet be restored from a backup, so nothing is purged before 1970-01-12T13:47:40Z
    nextAttempt: '1970-01-12T13:46:45.000000Z'
    obstacle: PossibleRestore
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: its cluster is missing and may yet be restored
    from a backup, so nothing is purged before 1970-01-12T13:47:40Z. Claim ray-6e456ec088e7 stays owed.'
unless there is nothing to keep:
  step: NeedKeys
gone unseen:
  step: Update
  changes:
    heldUntil: '1970-01-12T14:16:40Z'
    phase: Owed
    since: '1970-01-12T13:46:40.000000Z'
gone while uninstalled:
  step: Retain
  changes:
    keptAt: '1970-01-12T13:46:40.000000Z'
    phase: Retained
    retained: true
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379, because nothing shows that a purge is wanted:
    the cluster went while raywarden was uninstalled. Claim ray-6e456ec088e7 lists it; to purge it later: raywarden
    retry --purge-retained ray-6e456ec088e7'
restored, and its cluster may come:
  step: StayOwed
  changes:
    lastError: its cluster is missing and may yet be restored from a backup, so nothing is purged before 1970-01-12T14:15:40Z
    nextAttempt: '1970-01-12T13:46:45.000000Z'
    obstacle: PossibleRestore
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: its cluster is missing and may yet be restored
    from a backup, so nothing is purged before 1970-01-12T14:15:40Z. Claim ray-6e456ec088e7 stays owed.'
and it has not:
  step: Retain
  changes:
    keptAt: '1970-01-12T13:46:40.000000Z'
    phase: Retained
    retained: true
    since: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379, because nothing shows that a purge is wanted:
    the cluster was not restored. Claim ray-6e456ec088e7 lists it; to purge it later: raywarden retry --purge-retained
    ray-6e456ec088e7'
restored after its cluster's deletion:
  step: NeedKeys
retained, and its namespace is gone:
  step: Probed
owed, and not due:
  step: Wait
retained, and not due:
  step: Wait
retained for a week, since yesterday:
  step: Wait
since six days ago:
  step: Announce
  changes:
    expiryAnnounced: '1970-01-13T13:46:40Z'
    expiryWarnedAt: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupWaiting: The retained storage namespace ''uid'' on redis:6379 will be purged at 1970-01-13T13:46:40Z,
    by raywarden.dev/retain-for. To keep it for longer: raywarden retain -n team ray-6e456ec088e7 --for 30d'
for a year, and never warned:
  step: Announce
  changes:
    expiryAnnounced: '1970-01-13T13:46:40Z'
    expiryWarnedAt: '1970-01-12T13:46:40.000000Z'
  reports:
  - 'RedisCleanupWaiting: The retained storage namespace ''uid'' on redis:6379 will be purged at 1970-01-13T13:46:40Z,
    by raywarden.dev/retain-for. To keep it for longer: raywarden retain -n team ray-6e456ec088e7 --for 30d'
warned an hour ago:
  step: Wait
warned a day ago:
  step: Expire
  changes:
    expired: true
    nextAttempt: null
    phase: Owed
    purgeAsked: true
    retained: null
    since: '1970-01-12T13:46:40.000000Z'
a successor retains:
  step: HandOver
  changes:
    settled: true
  reports:
  - 'RedisCleanupSkipped: Kept storage namespace ''uid'' on redis:6379: claim other now retains it.'
  wake:
  - other
in another namespace:
  step: Schedule
  changes:
    nextAttempt: '1970-01-12T14:46:40.000000Z'
for a shorter time:
  step: Schedule
  changes:
    nextAttempt: '1970-01-12T14:46:40.000000Z'
retained, and due for a look:
  step: NeedProbe
which no release waits for:
  step: Schedule
  changes:
    nextAttempt: '1970-01-12T14:46:40.000000Z'
a successor misspells:
  step: Schedule
  changes:
    nextAttempt: '1970-01-12T14:46:40.000000Z'
its namespace took its Redis:
  step: WriteOff
  changes:
    settled: true
  reports:
  - 'RedisCleanupSkipped: Gave up on storage namespace ''uid'' on redis:6379: Service team/redis is gone with its
    namespace.'
its Service is missing:
  step: NeedUsers
and is back:
  step: Update
  changes:
    obstacle: null
