# Prometheus alerting rules. docs/runbook.md has a section for each, under the alert's name.
groups:
  - name: seqrank
    rules:
      - alert: SeqrankNotServing
        expr: absent(seqrank_ready == 1)
        for: 2m
        labels: {severity: page}
        annotations: {summary: No replica has a model to serve.}
      - alert: SeqrankFailingRequests
        expr: |
          sum by (endpoint) (rate(seqrank_request_seconds_count{status=~"5.."}[5m]))
            / sum by (endpoint) (rate(seqrank_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations: {summary: "More than 1% of requests to /{{ $labels.endpoint }} are shed or fail."}
      - alert: SeqrankDegraded
        expr: |
          sum(rate(seqrank_rankings_total{degraded="true"}[5m]))
            / sum(rate(seqrank_rankings_total[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations: {summary: More than 5% of rankings are made without the online store.}
      - alert: SeqrankRowsLost
        expr: max(seqrank_rows_lost) == 1
        labels: {severity: page}
        annotations: {summary: The store has lost rows that were acknowledged.}
      - alert: SeqrankInputsMissing
        expr: |
          sum by (field) (rate(seqrank_missing_context_total[15m]))
            / scalar(sum(rate(seqrank_rankings_total[15m]))) > 0.5
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Most rankings lack the context {{ $labels.field }}, which the model reads."}
      - alert: SeqrankSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(seqrank_request_seconds_bucket{endpoint="rank"}[5m])))
            > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: The 99th percentile of /rank is above 100 ms.}
      - alert: SeqrankReleaseStuck
        expr: max(seqrank_refused_bundles) > 0 or max(seqrank_reload_failing) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: A replica cannot load what the workspace says it should serve.}
      - alert: SeqrankUnknownIds
        expr: |
          sum by (entity) (rate(seqrank_ids_total{known="false"}[30m]))
            / sum by (entity) (rate(seqrank_ids_total[30m]))
          - sum by (entity) (rate(seqrank_ids_total{known="false"}[1d] offset 1h))
            / sum by (entity) (rate(seqrank_ids_total[1d] offset 1h)) > 0.25
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "The share of unknown {{ $labels.entity }} ids rose by more than 25 points."}
      - alert: SeqrankScoresShifted
        expr: |
          abs(ln(
            (sum(rate(seqrank_score_sum[1h])) / sum(rate(seqrank_score_count[1h])))
            / (sum(rate(seqrank_score_sum[1h] offset 1d)) / sum(rate(seqrank_score_count[1h] offset 1d)))
          )) > 0.693
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: The mean score has doubled or halved since this time yesterday.}
      - alert: SeqrankStaleFeatures
        expr: max(seqrank_published_age_seconds) > 2 * 86400
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: No run has published new data for two days.}
      - alert: SeqrankStaleModel
        expr: max(seqrank_model_age_seconds) > 7 * 86400
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: The champion's training data ended more than a week ago.}
      - alert: SeqrankJournalFilling
        expr: max(seqrank_journal_backlog_rows / seqrank_journal_limit_rows) > 0.8
        for: 5m
        labels: {severity: page}
        annotations: {summary: The journal is 80% full. At 100% live events are refused.}
      - alert: SeqrankWriterBehind
        expr: max(seqrank_writer_lag_seconds) > 120
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: Live events are not reaching the online store.}
