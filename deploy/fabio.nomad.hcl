# Fabio needs no sidecar: the agents put the weights into the canaries' tags. A service needs only
# its usual route, such as tags = ["urlprefix-web.example.test/"].
#
#   nomad job run deploy/fabio.nomad.hcl

variable "fabio" {
  description = "Path of the Fabio binary on the nodes."
  default     = "/usr/local/bin/fabio"
}

variable "consul_addr" {
  default = "127.0.0.1:8500"
}

variable "port" {
  default = 9999
}

variable "ui_port" {
  default = 9998
}

job "fabio" {
  group "fabio" {
    network {
      port "proxy" {
        static = var.port
      }
      port "ui" {
        static = var.ui_port
      }
    }

    service {
      name     = "fabio"
      provider = "nomad"
      port     = "ui"

      check {
        type     = "http"
        path     = "/health"
        interval = "2s"
        timeout  = "2s"
      }
    }

    update {
      min_healthy_time = "2s"
    }

    task "fabio" {
      driver = "raw_exec"

      config {
        command = var.fabio
        args = [
          "-proxy.addr=${NOMAD_ADDR_proxy}",
          "-ui.addr=${NOMAD_ADDR_ui}",
          "-ui.access=ro",
          "-registry.consul.addr=${var.consul_addr}",
          "-registry.consul.register.enabled=false",
          # By default one passing check is enough for Fabio, and perch counts canaries by all.
          "-registry.consul.checksRequired=all",
        ]
      }

      resources {
        cpu    = 500
        memory = 256
      }
    }
  }
}
