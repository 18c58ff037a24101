# A web service released through canaries. Promoted instances are `web` in Consul, canaries `web-canary`.
#
#   nomad job run -var command=/path/to/server -var version=v1 deploy/example.nomad.hcl

variable "command" {
  description = "A server that listens on $NOMAD_ADDR_http and answers /health."
  type        = string
}

variable "version" {
  type = string
}

variable "env" {
  type    = map(string)
  default = {}
}

job "web" {
  group "app" {
    count = 2

    # Must outlast the load balancer's reload: 10s for Traefik with `watch` or for Fabio, 20s for
    # Traefik's default polling.
    shutdown_delay = "10s"

    update {
      canary           = 1
      min_healthy_time = "3s"
    }

    spread {
      attribute = "${node.unique.id}"
    }

    network {
      port "http" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"

      tags = [
        "traefik.enable=true",
        "traefik.http.routers.web.rule=Host(`web.example.test`)",
        # Only to split by percentage; needs `perch traefik` beside Traefik.
        "traefik.http.routers.web.service=web@file",
      ]

      # Optional: a host name that reaches only the canaries.
      canary_tags = [
        "traefik.enable=true",
        "traefik.http.routers.web-canary.rule=Host(`web-canary.example.test`)",
      ]

      meta {
        perch                = "true"
        perch_preview_header = "X-Canary: yes"
        version              = var.version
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

      env = merge(var.env, { VERSION = var.version })

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
