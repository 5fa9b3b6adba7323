# Prometheus alert rules for Klamm. They expect a scrape job named klamm, with every broker as a target.
groups:
  - name: klamm
    rules:
      - alert: KlammBrokerDown
        expr: up{job="klamm"} == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer."}

      - alert: KlammNoController
        expr: klamm_health_findings{kind="no_controller"} > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} reaches no controller. Bring back a majority of the voters."}

      - alert: KlammControllerChanges
        expr: delta(klamm_raft_term[15m]) > 10
        labels: {severity: warning}
        annotations: {summary: "Raft holds one election after another. Check the voters' disks and network."}

      - alert: KlammOfflinePartitions
        expr: max by (job) (klamm_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} partitions have no leader."}

      - alert: KlammBelowMinISR
        expr: sum by (job) (klamm_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} partitions refuse acks=all writes."}

      - alert: KlammUnderReplicated
        expr: sum by (job) (klamm_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} partitions have a replica out of sync."}

      # These read the findings that klamm cluster status shows, which names the brokers and topics.
      - alert: KlammBrokerMissing
        expr: max by (job) (klamm_health_findings{kind=~"broker_down|broker_unreachable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} brokers are down, or cut off from the others."}

      - alert: KlammBrokerSick
        expr: max by (job) (klamm_health_findings{kind="broker_sick"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} brokers have a full or failing disk, no files left or a wrong clock."}

      - alert: KlammNoSpareVoter
        expr: max by (job) (klamm_health_findings{kind="no_spare_voter"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The loss of one more voter would cost the quorum."}

      - alert: KlammDamagedLog
        expr: max by (job) (klamm_health_findings{kind="damaged_log"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} brokers have damaged records that no other replica has replaced."}

      - alert: KlammSingleCopy
        expr: max by (job) (klamm_health_findings{kind="single_copy"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Some topics have only one copy. Run klamm cluster rebalance --min-replicas 3."}

      - alert: KlammDiskFilling
        expr: max by (job) (klamm_health_findings{kind="disk_filling"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} brokers have under a tenth of their disks left to fill. Lower retention.ms, or add room."}

      - alert: KlammStoreFailing
        expr: max by (job) (klamm_health_findings{kind="store_failing"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} brokers cannot use the object store. klamm cluster status has the error."}

      - alert: KlammUploadsLate
        expr: max by (job) (klamm_health_findings{kind="uploads_late"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Records wait too long for their upload, so the backup ages and the disks fill."}

      - alert: KlammDamagedObject
        expr: max by (job) (klamm_health_findings{kind="damaged_object"}) > 0
        labels: {severity: critical}
        annotations: {summary: "An object in the bucket is missing or damaged. klamm cluster status names it."}

      - alert: KlammBucketLost
        expr: max by (job) (klamm_health_findings{kind="bucket_lost"}) > 0
        labels: {severity: critical}
        annotations: {summary: "Another cluster has claimed the bucket, so this one neither uploads nor deletes."}

      - alert: KlammBucketShared
        expr: max by (job) (klamm_health_findings{kind="bucket_shared"}) > 0
        for: 24h
        labels: {severity: warning}
        annotations: {summary: "Old objects are kept for another cluster. If that is gone for good, run klamm cluster claim --alone."}

      - alert: KlammBucketUnused
        expr: max by (job) (klamm_health_findings{kind="bucket_unused"}) > 0
        for: 24h
        labels: {severity: warning}
        annotations: {summary: "The cluster has a bucket, and uploads nothing. klamm cluster status says why."}

      - alert: KlammBalanceStuck
        expr: max by (job) (klamm_balance_stalled_seconds) > 5 * 60
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The plan for moving replicas copies nothing. klamm cluster plan says why."}

      - alert: KlammCertificateExpiring
        expr: max by (job) (klamm_health_findings{kind="certificate_expiring"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} certificates expire soon."}

      - alert: KlammUnfinishedChange
        expr: max by (job) (klamm_health_findings{kind="unfinished_change"}) > 0
        for: 24h
        labels: {severity: warning}
        annotations: {summary: "A change of the cluster's protection is half done. klamm cluster status says what is left."}

      - alert: KlammCertificateExpired
        expr: max by (job) (klamm_health_findings{kind="certificate_expired"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} certificates have expired."}

      # transaction.max.timeout.ms is 15 minutes by default, and the coordinator aborts what is older.
      - alert: KlammTransactionStuck
        expr: klamm_oldest_open_transaction_seconds > 20 * 60
        labels: {severity: critical}
        annotations: {summary: "A transaction on {{ $labels.instance }} cannot finish, and holds up read_committed consumers."}

      # These two are the findings mirror_failed and mirror_stalled, with the name of the mirror.
      - alert: KlammMirrorFailed
        expr: max by (job, mirror) (klamm_mirror_topics{state="failed"}) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} topics of the mirror {{ $labels.mirror }} have failed. klamm mirror describe says why."}

      - alert: KlammMirrorStalled
        expr: max by (job, mirror) (klamm_mirror_stalled) > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The mirror {{ $labels.mirror }} cannot copy from its source. klamm mirror describe says why."}

      - alert: KlammMirrorBehind
        expr: max by (job, mirror) (klamm_mirror_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The mirror {{ $labels.mirror }} is {{ $value }} seconds behind its source."}

      - alert: KlammScheduleLate
        expr: klamm_schedule_late_records > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} scheduled records on {{ $labels.instance }} are overdue. Check their target topic."}

      - alert: KlammAuditLogStalled
        expr: klamm_audit_stalled_seconds > 60
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot write the audit log. Its queue will fill."}

      - alert: KlammAuditQueueFull
        expr: increase(klamm_audit_dropped_events_total[15m]) + increase(klamm_audit_refused_requests_total[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has dropped audit events or refused requests, because its queue was full."}

      - alert: KlammAuditLogOff
        expr: klamm_audit_enabled == 0 and on (job) max by (job) (klamm_audit_enabled) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps no audit log, and other brokers do."}

      - alert: KlammShareRecordsDropped
        expr: increase(klamm_share_dropped_records_total{reason="delivery_limit"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A share group without a dead-letter topic gave up records. The log of {{ $labels.instance }} names them."}

      - alert: KlammDeadLettersWaiting
        expr: klamm_share_dead_letters_waiting > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} dead letters on {{ $labels.instance }} cannot be written, and hold up their share groups."}

      - alert: KlammGroupBehind
        expr: max by (job, group, topic) (klamm_group_lag_seconds) > 15 * 60
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} is over 15 minutes behind on {{ $labels.topic }}."}

      - alert: KlammGroupLagUnknown
        expr: sum by (job) (klamm_group_lag_unknown) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The lag of {{ $value }} groups is not known, so KlammGroupBehind cannot fire for them."}
