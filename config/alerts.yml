# Prometheus alert rules. Each job is taken for one cluster.
groups:
  - name: corelog
    rules:
      - alert: CorelogNodeDown
        expr: min by (job, node) (corelog_cluster_node_active) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is down. Start it, or drain and remove it."
      - alert: CorelogNoController
        expr: corelog_cluster_controller_id < 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} hears no controller. Start a majority of the voters, and check the network between them."
      - alert: CorelogPartitionsOffline
        expr: max by (job) (corelog_cluster_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader. `corelog cluster status` lists them."
      - alert: CorelogUnderMinIsr
        expr: max by (job) (corelog_cluster_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions refuse acks=all. `corelog cluster status` lists them."
      - alert: CorelogUnderReplicated
        expr: max by (job) (corelog_cluster_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have a replica that is not in sync."
      - alert: CorelogDriveOffline
        expr: corelog_drive_online == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} has failed or is missing."
      - alert: CorelogDriveFull
        expr: corelog_drive_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} refuses writes. Shorten retention, or move partitions away."
      - alert: CorelogDamage
        expr: sum by (job, instance) (corelog_damage_found_total) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found damaged data. Its log names the files."
      - alert: CorelogUploadsBehind
        expr: max by (job, instance) (corelog_remote_upload_lag_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot keep up with uploads to the object store, so its drives fill. `corelog doctor` gives the cause."
      - alert: CorelogObjectStoreErrors
        expr: sum by (job, instance) (increase(corelog_remote_errors_total[5m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls from {{ $labels.instance }} to the object store keep failing. Its log says why."
      - alert: CorelogGroupNearRetention
        expr: corelog_group_retention_margin_seconds < 3600 and corelog_group_lag_records > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Retention may delete records of {{ $labels.topic }} that {{ $labels.group }} has not read within the hour."
      - alert: CorelogGroupLagUnknown
        expr: corelog_group_lag_unknown_partitions > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.group }} leaves out {{ $value }} partitions of {{ $labels.topic }}."
