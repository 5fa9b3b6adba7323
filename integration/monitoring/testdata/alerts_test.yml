rule_files: [../../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'klamm_mirror_topics{job="klamm",instance="a",mirror="old",state="failed"}', values: 0x5 2x10}
      - {series: 'klamm_mirror_topics{job="klamm",instance="a",mirror="old",state="mirroring"}', values: 3x16}
      - {series: 'klamm_mirror_stalled{job="klamm",instance="a",mirror="old"}', values: 0 1 0x3 1x10}
      - {series: 'klamm_mirror_lag_seconds{job="klamm",instance="a",mirror="old",topic="t"}', values: 0 90 0x3 120x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: KlammMirrorFailed}
      - {eval_time: 5m, alertname: KlammMirrorStalled}
      - {eval_time: 5m, alertname: KlammMirrorBehind}
      - eval_time: 13m
        alertname: KlammMirrorFailed
        exp_alerts:
          - exp_labels: {job: klamm, mirror: old, severity: critical}
            exp_annotations: {summary: 2 topics of the mirror old have failed. klamm mirror describe says why.}
      - eval_time: 13m
        alertname: KlammMirrorStalled
        exp_alerts:
          - exp_labels: {job: klamm, mirror: old, severity: warning}
            exp_annotations: {summary: The mirror old cannot copy from its source. klamm mirror describe says why.}
      - eval_time: 13m
        alertname: KlammMirrorBehind
        exp_alerts:
          - exp_labels: {job: klamm, mirror: old, severity: warning}
            exp_annotations: {summary: The mirror old is 120 seconds behind its source.}
  - interval: 1m
    input_series:
      - {series: 'klamm_share_dropped_records_total{job="klamm",instance="a",reason="delivery_limit"}', values: 0x5 1x30}
      - {series: 'klamm_share_dropped_records_total{job="klamm",instance="a",reason="rejected"}', values: 0+10x35}
      - {series: 'klamm_share_dead_letters_waiting{job="klamm",instance="a"}', values: 0 4 0x3 3x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: KlammShareRecordsDropped}
      - eval_time: 7m
        alertname: KlammShareRecordsDropped
        exp_alerts:
          - exp_labels: {job: klamm, instance: a, reason: delivery_limit, severity: warning}
            exp_annotations: {summary: A share group without a dead-letter topic gave up records. The log of a names them.}
      - {eval_time: 30m, alertname: KlammShareRecordsDropped}
      - {eval_time: 7m, alertname: KlammDeadLettersWaiting}
      - eval_time: 12m
        alertname: KlammDeadLettersWaiting
        exp_alerts:
          - exp_labels: {job: klamm, instance: a, severity: warning}
            exp_annotations: {summary: "3 dead letters on a cannot be written, and hold up their share groups."}
  - interval: 1m
    input_series:
      - {series: 'klamm_offline_partitions{job="klamm",instance="a"}', values: 0x5 2x5}
      - {series: 'klamm_offline_partitions{job="klamm",instance="b"}', values: 0x5 2x5}
      - {series: 'klamm_under_replicated_partitions{job="klamm",instance="a"}', values: 3x5 0x5 3x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: KlammOfflinePartitions}
      - eval_time: 8m
        alertname: KlammOfflinePartitions
        exp_alerts:
          - exp_labels: {job: klamm, severity: critical}
            exp_annotations: {summary: 2 partitions have no leader.}
      # A rolling restart is over before this one fires.
      - {eval_time: 5m, alertname: KlammUnderReplicated}
      - eval_time: 25m
        alertname: KlammUnderReplicated
        exp_alerts:
          - exp_labels: {job: klamm, severity: warning}
            exp_annotations: {summary: 3 partitions have a replica out of sync.}
  - interval: 1m
    input_series:
      - {series: 'klamm_health_findings{job="klamm",instance="a",kind="broker_sick",level="problem"}', values: 0x5 1x20}
      - {series: 'klamm_health_findings{job="klamm",instance="a",kind="no_spare_voter",level="problem"}', values: 1x5 0x5 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: KlammBrokerSick}
      - eval_time: 8m
        alertname: KlammBrokerSick
        exp_alerts:
          - exp_labels: {job: klamm, severity: critical}
            exp_annotations: {summary: "1 brokers have a full or failing disk, no files left or a wrong clock."}
      - {eval_time: 5m, alertname: KlammNoSpareVoter}
      - eval_time: 25m
        alertname: KlammNoSpareVoter
        exp_alerts:
          - exp_labels: {job: klamm, severity: warning}
            exp_annotations: {summary: The loss of one more voter would cost the quorum.}
  - interval: 1m
    input_series:
      - {series: 'klamm_audit_stalled_seconds{job="klamm",instance="a"}', values: 0+30x20}
      - {series: 'klamm_audit_dropped_events_total{job="klamm",instance="a"}', values: 0x20}
      - {series: 'klamm_audit_refused_requests_total{job="klamm",instance="a"}', values: 0x5 1x15}
      - {series: 'klamm_audit_enabled{job="klamm",instance="a"}', values: 1x20}
      - {series: 'klamm_audit_enabled{job="klamm",instance="b"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 1m, alertname: KlammAuditLogStalled}
      - {eval_time: 4m, alertname: KlammAuditQueueFull}
      - eval_time: 4m
        alertname: KlammAuditLogStalled
        exp_alerts:
          - exp_labels: {job: klamm, instance: a, severity: critical}
            exp_annotations: {summary: a cannot write the audit log. Its queue will fill.}
      - eval_time: 8m
        alertname: KlammAuditQueueFull
        exp_alerts:
          - exp_labels: {job: klamm, instance: a, severity: critical}
            exp_annotations: {summary: "a has dropped audit events or refused requests, because its queue was full."}
      - eval_time: 18m
        alertname: KlammAuditLogOff
        exp_alerts:
          - exp_labels: {job: klamm, instance: b, severity: warning}
            exp_annotations: {summary: "b keeps no audit log, and other brokers do."}
  - interval: 1m
    input_series:
      - {series: 'klamm_balance_stalled_seconds{job="klamm",instance="a"}', values: 0+60x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: KlammBalanceStuck}
      - eval_time: 8m
        alertname: KlammBalanceStuck
        exp_alerts:
          - exp_labels: {job: klamm, severity: warning}
            exp_annotations: {summary: The plan for moving replicas copies nothing. klamm cluster plan says why.}
