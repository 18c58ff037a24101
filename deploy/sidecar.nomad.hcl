# A service that brings its own perch agent, for nodes on which none can be installed.
#
#   nomad job run -var command=/path/to/server -var version=v1 deploy/sidecar.nomad.hcl
#
# With ACLs, give the task's identity read-job in its namespace, and the task a Consul token.

variable "command" {
  description = "A server that listens on $NOMAD_ADDR_http and answers /health."
  type        = string
}

variable "version" {
  type = string
}

variable "perch" {
  default = "/usr/local/bin/perch"
}

variable "consul_addr" {
  description = "The node's own Consul agent."
  default     = "127.0.0.1:8500"
}

job "web" {
  group "app" {
    shutdown_delay = "10s"

    update {
      canary           = 1
      min_healthy_time = "3s"
    }

    network {
      port "http" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"
      tags     = ["traefik.enable=true", "traefik.http.routers.web.rule=Host(`web.example.test`)"]

      meta {
        perch = "true"
      }

      check {
        type     = "http"
        path     = "/health"
        interval = "1s"
        timeout  = "3s"
      }
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = var.command
      }

      env {
        VERSION = var.version
      }
    }

    task "perch" {
      driver = "raw_exec"

      # A sidecar is stopped last, so it is there for the whole handoff.
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      config {
        command = var.perch
        args    = ["agent", "--alloc", "${NOMAD_ALLOC_ID}"]
      }

      identity {
        env = true
      }

      env {
        NOMAD_ADDR       = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        CONSUL_HTTP_ADDR = var.consul_addr
      }

      restart {
        mode  = "delay"
        delay = "1s"
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
