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
        expr: klamm_raft_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} knows of no controller. Bring back a majority of the voters."}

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

      - alert: KlammDiskFilling
        expr: klamm_disk_free_bytes / klamm_disk_total_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has under a tenth of its disk free. Lower retention.ms, or add room."}

      # transaction.max.timeout.ms is 15 minutes by default, and the coordinator aborts what is older.
      - alert: KlammTransactionStuck
        expr: klamm_oldest_open_transaction_seconds > 20 * 60
        labels: {severity: critical}
        annotations: {summary: "A transaction on {{ $labels.instance }} cannot finish, and holds up read_committed consumers."}

      - alert: KlammScheduleLate
        expr: klamm_schedule_late_records > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} scheduled records on {{ $labels.instance }} are overdue. Check their target topic."}

      - alert: KlammGroupBehind
        expr: max by (job, group, topic) (klamm_group_lag_seconds) > 15 * 60
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} is over 15 minutes behind on {{ $labels.topic }}."}
