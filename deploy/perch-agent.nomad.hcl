# Runs the perch agent on every Linux node.
#
#   nomad job run deploy/perch-agent.nomad.hcl

variable "perch" {
  description = "Path of the perch binary on the nodes."
  default     = "/usr/local/bin/perch"
}

variable "consul_addr" {
  description = "The node's own Consul agent. Never a remote one: it runs this node's checks."
  default     = "127.0.0.1:8500"
}

variable "namespaces" {
  description = "Namespaces to serve, as for --namespace."
  default     = "default"
}

variable "env" {
  description = "More CONSUL_* variables, such as CONSUL_HTTP_TOKEN_FILE and CONSUL_CACERT."
  type        = map(string)
  default     = {}
}

job "perch-agent" {
  type      = "system"
  node_pool = "all"
  priority  = 90

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  group "agent" {
    restart {
      mode     = "delay"
      delay    = "1s"
      attempts = 10
      interval = "30s"
    }

    task "perch" {
      driver = "raw_exec"

      config {
        command = var.perch
        args    = ["agent", "--node-id", "${node.unique.id}", "--namespace", var.namespaces]
      }

      # The Task API needs no address or certificate, but always a token: this task's identity.
      identity {
        env = true
      }

      env = merge(var.env, {
        NOMAD_ADDR       = "unix://$${NOMAD_SECRETS_DIR}/api.sock"
        CONSUL_HTTP_ADDR = var.consul_addr
      })

      resources {
        cpu    = 50
        memory = 128
      }
    }
  }
}
