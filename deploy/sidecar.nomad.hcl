# A service that brings its own perch agent, for nodes on which none can be installed.
#
# Under Docker, in a bridge network, or under raw_exec, on the node's own:
#
#   nomad job run -var perch_image=IMAGE -var image=example/web -var version=v1 deploy/sidecar.nomad.hcl
#   nomad job run -var command=/path/to/server -var version=v1 deploy/sidecar.nomad.hcl
#
# With ACLs, give the task's identity read-job in its namespace, and the task a Consul token:
#
#   nomad var put nomad/jobs/web/app/perch CONSUL_HTTP_TOKEN=@token CONSUL_CACERT=@ca.pem
#   nomad job run -var secrets=nomad/jobs/web/app/perch ...

variable "driver" {
  description = "docker or raw_exec. By default docker if perch_image is set."
  default     = ""

  validation {
    condition     = var.driver == "" || var.driver == "docker" || var.driver == "raw_exec"
    error_message = "The driver must be docker or raw_exec."
  }
}

variable "perch_image" {
  description = "An image built from perch's Dockerfile."
  default     = ""
}

variable "image" {
  description = "For Docker: an image that listens on port 8080 and answers /health. Its tag is version."
  default     = ""
}

variable "command" {
  description = "For raw_exec: a server that listens on $NOMAD_ADDR_http and answers /health."
  default     = ""
}

variable "version" {
  type = string
}

variable "perch" {
  description = "Path of the perch binary on the nodes, for raw_exec."
  default     = "/usr/local/bin/perch"
}

variable "node_pool" {
  description = "Where to run. By default the namespace's. Never all on Nomad 2.0.1: see the constraint."
  default     = ""
}

variable "consul_addr" {
  description = "The node's own Consul agent. By default port 8500 of the node's address in a bridge, or else of 127.0.0.1."
  default     = ""
}

variable "secrets" {
  description = "A Nomad variable, such as nomad/jobs/web/app/perch, whose items join the environment."
  default     = ""
}

locals {
  driver = var.driver != "" ? var.driver : var.perch_image != "" ? "docker" : "raw_exec"
  docker = local.driver == "docker"

  # These items of the secrets hold PEM. Each becomes a file, and the environment gets its path.
  files = ["CONSUL_CACERT", "CONSUL_CLIENT_CERT", "CONSUL_CLIENT_KEY"]

  # In a bridge network 127.0.0.1 is the allocation, so Consul must listen on the node's address too.
  node        = local.docker ? "$${attr.unique.network.ip-address}" : "127.0.0.1"
  consul_addr = var.consul_addr != "" ? var.consul_addr : "${local.node}:8500"

  args = ["agent", "--alloc", "$${NOMAD_ALLOC_ID}"]
}

job "web" {
  node_pool = var.node_pool

  # Nomad 2.0.1 stops all allocation updates on a client that is given a job of the pool "all".
  dynamic "constraint" {
    for_each = var.node_pool == "all" ? [1] : []
    content {
      attribute = "$${attr.nomad.version}"
      operator  = "semver"
      value     = "!= 2.0.1"
    }
  }

  group "app" {
    shutdown_delay = "10s"

    update {
      canary           = 1
      min_healthy_time = "3s"
    }

    network {
      mode = local.docker ? "bridge" : "host"
      port "http" {
        to = local.docker ? 8080 : 0
      }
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
      driver = local.driver

      dynamic "config" {
        for_each = local.docker ? [1] : []
        content {
          image = "${var.image}:${var.version}"
        }
      }

      dynamic "config" {
        for_each = local.docker ? [] : [1]
        content {
          command = var.command
        }
      }

      env {
        VERSION = var.version
      }
    }

    task "perch" {
      driver = local.driver

      # A sidecar is stopped last, so it is there for the whole handoff.
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      dynamic "config" {
        for_each = local.docker ? [1] : []
        content {
          image = var.perch_image
          args  = local.args
        }
      }

      dynamic "config" {
        for_each = local.docker ? [] : [1]
        content {
          command = var.perch
          args    = local.args
        }
      }

      identity {
        env = true
      }

      env {
        NOMAD_ADDR       = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        CONSUL_HTTP_ADDR = local.consul_addr
      }

      restart {
        mode  = "delay"
        delay = "1s"
      }

      dynamic "template" {
        for_each = var.secrets != "" ? [1] : []
        content {
          destination = "secrets/env"
          perms       = "600"
          env         = true
          data        = <<-END
            {{ if nomadVarExists "${var.secrets}" }}{{ with nomadVar "${var.secrets}" }}{{ range .Tuples }}
            {{ if .K | regexMatch "^(${join("|", local.files)})$" -}}
            {{ .K }}={{ printf "%s/%s" (env "NOMAD_SECRETS_DIR") .K | toJSON }}
            {{ else -}}
            {{ .K }}={{ .V | trimSpace | toJSON }}
            {{ end }}{{ end }}{{ end }}{{ end }}
          END
        }
      }

      dynamic "template" {
        for_each = var.secrets != "" ? local.files : []
        content {
          destination = "secrets/${template.value}"
          perms       = "600"
          uid         = local.docker ? 65534 : null
          data        = <<-END
            {{ if nomadVarExists "${var.secrets}" }}{{ with nomadVar "${var.secrets}" }}{{ range .Tuples -}}
            {{ if eq .K "${template.value}" }}{{ .V }}{{ end }}{{ end }}{{ end }}{{ end }}
          END
        }
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
