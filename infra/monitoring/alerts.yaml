groups:
  - name: raywarden
    rules:
      - alert: RaywardenSweepStopped
        expr: >-
          time() - max(raywarden_last_sweep_timestamp_seconds) > 300
          or absent(raywarden_last_sweep_timestamp_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No sweep has finished, so deadlines are not enforced and key TTLs are not renewed.
          description: Run `raywarden check`.
          runbook_url: docs/alerts.md#raywardensweepstopped
      - alert: RaywardenRevisitsNotArriving
        expr: max by (function) (raywarden_revisits_undelivered) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Revisits do not reach a function, or it cannot send, so deadlines may be missed.
          description: Run `raywarden check`.
          runbook_url: docs/alerts.md#raywardenrevisitsnotarriving
      - alert: RaywardenClusterStuck
        expr: sum(raywarden_stuck_clusters{mode!="strict"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A RayCluster is still held after its deadline.
          description: Run `raywarden check`, which names it and says whether cleanup-deadline answers.
          runbook_url: docs/alerts.md#raywardenclusterstuck
      - alert: RaywardenStrictClusterWaiting
        expr: sum(raywarden_stuck_clusters{mode="strict"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A strict RayCluster is waiting for a cleanup that keeps failing.
          description: Run `raywarden check` for its name and the next command.
          runbook_url: docs/alerts.md#raywardenstrictclusterwaiting
      - alert: RaywardenClaimOwed
        expr: max(raywarden_oldest_claim_age_seconds{phase="Owed"}) > 6 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The keys of a deleted cluster may still be in Redis after six hours.
          description: Run `raywarden check` for each cause and the next command, and `raywarden usage -A` for the sizes.
          runbook_url: docs/alerts.md#raywardenclaimowed
      - alert: RaywardenCleanupAtRisk
        expr: max(raywarden_claims_at_risk) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Deleting a live RayCluster would not purge its keys.
          description: Run `raywarden status -A` for the cause and its remedy.
          runbook_url: docs/alerts.md#raywardencleanupatrisk
      - alert: RaywardenStateLost
        expr: max(raywarden_lost_states) > 0
        labels: {severity: critical}
        annotations:
          summary: Redis state that was retained or in use has gone, and raywarden did not purge it.
          description: Run `raywarden check` for its name and the next command.
          runbook_url: docs/alerts.md#raywardenstatelost
      - alert: RaywardenKeyTTLNotKept
        expr: max(raywarden_key_ttl_failures) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A TTL cannot be renewed or cleared, so live state may expire.
          description: Run `raywarden status -A` for the claim's last error.
          runbook_url: docs/alerts.md#raywardenkeyttlnotkept
      - alert: RaywardenDeadLetters
        expr: sum(increase(raywarden_dead_letters_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: The broker keeps giving up on events, so a function is failing.
          description: Run `raywarden check`. If every function answers, the log of sweep names the one that fails.
          runbook_url: docs/alerts.md#raywardendeadletters
      - alert: RaywardenDashboardsUnreachable
        expr: sum(rate(raywarden_dashboard_requests_total{result!~"ok|submitted"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Serve configs are not being checked. A NetworkPolicy may block serve-config.
          description: The log of serve-config names the services.
          runbook_url: docs/alerts.md#raywardendashboardsunreachable
