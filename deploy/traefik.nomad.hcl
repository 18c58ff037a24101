# Traefik, with `perch traefik` as the sidecar that keeps its file.
#
#   nomad job run deploy/traefik.nomad.hcl

variable "traefik" {
  description = "Path of the Traefik binary on the nodes."
  default     = "/usr/local/bin/traefik"
}

variable "traefik_version" {
  default = "3.7"
}

variable "perch" {
  description = "Path of the perch binary on the nodes."
  default     = "/usr/local/bin/perch"
}

variable "consul_addr" {
  default = "127.0.0.1:8500"
}

variable "port" {
  default = 80
}

variable "api_port" {
  description = "Serves the API and the metrics with no authentication. Let only CI and Prometheus reach it."
  default     = 8080
}

job "traefik" {
  group "traefik" {
    network {
      port "web" {
        static = var.port
      }
      port "api" {
        static = var.api_port
      }
      port "perch" {}
    }

    service {
      name     = "traefik"
      provider = "nomad"
      port     = "api"

      check {
        type     = "http"
        path     = "/ping"
        interval = "2s"
        timeout  = "2s"
      }
    }

    # For Prometheus to find, so that the alert PerchDown covers the sidecar.
    service {
      name     = "perch-metrics"
      provider = "nomad"
      port     = "perch"
    }

    update {
      min_healthy_time = "2s"
    }

    task "perch" {
      driver = "raw_exec"

      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      config {
        command = var.perch
        args = [
          "traefik",
          "--out", "${NOMAD_ALLOC_DIR}/data/perch.yml",
          "--traefik-version", var.traefik_version,
          "--listen", "${NOMAD_ADDR_perch}",
        ]
      }

      env {
        CONSUL_HTTP_ADDR = var.consul_addr
      }

      # If the sidecar failed for good, Nomad would take Traefik down with it.
      restart {
        mode  = "delay"
        delay = "1s"
      }

      resources {
        cpu    = 50
        memory = 128
      }
    }

    task "traefik" {
      driver = "raw_exec"

      config {
        command = var.traefik
        args = [
          "--global.checknewversion=false",
          "--global.sendanonymoususage=false",
          "--entrypoints.web.address=${NOMAD_ADDR_web}",
          "--entrypoints.traefik.address=${NOMAD_ADDR_api}",
          "--api.insecure=true",
          "--ping=true",
          "--metrics.prometheus=true",
          "--providers.consulcatalog.endpoint.address=${var.consul_addr}",
          "--providers.consulcatalog.exposedbydefault=false",
          "--providers.consulcatalog.watch=true",
          "--providers.file.directory=${NOMAD_ALLOC_DIR}/data",
        ]
      }

      resources {
        cpu    = 500
        memory = 256
      }
    }
  }
}
