# A report that runs every night.
#
#   berth commit -f examples/nightly.yaml
#   berth why nightly           # when it runs next
#   berth run --from nightly    # try it now
#   berth logs nightly          # in the morning
apiVersion: berth.dev/v1
kind: Workload
metadata:
  name: nightly
spec:
  mode: Batch # runs to completion
  schedule:
    cron: "30 2 * * *" # once a day, also when daylight saving skips or repeats 02:30
    timeZone: Europe/Paris
    overlap: Drop # skip a run if the last one has not ended
  command: [./report.sh]
  files: # written to the task's own directory; a file that starts with #! is executable
    report.sh: |
      #!/bin/sh
      echo "Disk report from $BERTH_NODE, attempt $BERTH_ATTEMPT"
      df -h /
  timeout: 30m # for each attempt
  restart: {policy: OnFailure, maxRetries: 2}
