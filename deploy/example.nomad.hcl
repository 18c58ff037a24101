# An ordinary web service, released through canaries. perch needs `perch = "true"` and the
# `canary_tags` line, and splits the route that the job already has.
#
#   perch deploy deploy/example.nomad.hcl --var image=example/web --var version=v1

variable "image" {
  description = "An image that listens on port 8080 and answers /health."
  type        = string
}

variable "version" {
  description = "The image's tag."
  type        = string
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
      mode = "bridge"
      port "http" { to = 8080 }
    }

    service {
      name = "web"
      port = "http"

      tags = [
        "traefik.enable=true",
        "traefik.http.routers.web.rule=Host(`web.example.test`)",
      ]

      canary_tags = ["traefik.consulcatalog.canary=true"] # no traffic but what perch gives

      meta {
        perch                = "true"
        perch_preview_header = "X-Canary: yes" # optional: reaches only the canaries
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
      driver = "docker"

      config {
        image = "${var.image}:${var.version}"
      }

      env = merge(var.env, { VERSION = var.version })

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
