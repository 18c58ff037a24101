# For a scrape job named "perch" that covers every agent and every `perch traefik`.
groups:
  - name: perch
    rules:
      - alert: PerchDown
        expr: up{job="perch"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "perch on {{ $labels.instance }} is down, so entries or shares there no longer follow Nomad."
      - alert: PerchOutOfSync
        expr: perch_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "perch on {{ $labels.instance }} cannot read Nomad or Consul; /healthz says why."
      - alert: PerchEntriesMissing
        expr: perch_entries_registered < perch_entries_wanted
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Consul refuses entries on {{ $labels.instance }}; the agent's log says why."
      - alert: PerchBadService
        expr: perch_bad_services > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A job on {{ $labels.instance }} has a bad setting; /v1/status names it."
      - alert: PerchHoldExpired
        expr: increase(perch_holds_expired_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "An instance on {{ $labels.instance }} left before its successor passed; requests may have failed."
