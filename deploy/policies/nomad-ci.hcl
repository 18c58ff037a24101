# For check, deploy, wait, split, promote, abort, rollback, status, list and history.

namespace "default" {
  # read-logs is only for showing the stderr of a failed start.
  capabilities = ["read-job", "submit-job", "read-logs"]
}
