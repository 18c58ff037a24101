# Runs the controller, which steps, judges and promotes every job that has perch_steps.
#
# Secrets go into a Nomad variable. Each of its items becomes a variable of the environment:
#
#   nomad var put nomad/jobs/perch-controller CONSUL_HTTP_TOKEN=@token PERCH_NOTIFY=@url
#   nomad job run deploy/perch-controller.nomad.hcl

variable "perch" {
  description = "Path of the perch binary on the nodes."
  default     = "/usr/local/bin/perch"
}

variable "consul_addr" {
  description = "The node's own Consul agent, which keeps the controller's entry and its check."
  default     = "127.0.0.1:8500"
}

variable "namespaces" {
  description = "Namespaces to serve, as for --namespace."
  default     = "default"
}

variable "instances" {
  description = "One drives each release, and another resumes it if that one dies."
  default     = 2
}

variable "port" {
  description = "Serves the page, health and metrics with no authentication. 0 takes any free port."
  default     = 0
}

variable "args" {
  description = "More flags, such as --traefik-api and --prometheus. Nothing secret."
  type        = list(string)
  default     = []
}

variable "env" {
  description = "More CONSUL_* variables, such as CONSUL_CACERT. Nothing secret."
  type        = map(string)
  default     = {}
}

job "perch-controller" {
  priority = 90

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  group "controller" {
    count = var.instances

    spread {
      attribute = "${node.unique.id}"
    }

    restart {
      mode  = "delay"
      delay = "1s"
    }

    update {
      min_healthy_time = "2s"
    }

    network {
      port "http" {
        static = var.port
      }
    }

    # For Prometheus to find, and for people: `nomad service info perch-metrics`.
    service {
      name     = "perch-metrics"
      provider = "nomad"
      port     = "http"
      tags     = ["controller"]

      check {
        type     = "http"
        path     = "/healthz"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "perch" {
      driver = "raw_exec"

      # To take its shares to 0%, and to send its last notifications.
      kill_timeout = "15s"

      config {
        command = var.perch
        args = concat(
          ["controller", "--namespace", var.namespaces, "--listen", "$${NOMAD_ADDR_http}"],
          var.args,
        )
      }

      # The Task API needs no address or certificate, but always a token: this task's identity.
      identity {
        env = true
      }

      env = merge(var.env, {
        NOMAD_ADDR       = "unix://$${NOMAD_SECRETS_DIR}/api.sock"
        CONSUL_HTTP_ADDR = var.consul_addr
      })

      template {
        destination = "secrets/perch.env"
        perms       = "600"
        env         = true
        data        = <<-END
          {{ if nomadVarExists "nomad/jobs/perch-controller" -}}
          {{ with nomadVar "nomad/jobs/perch-controller" }}{{ range .Tuples -}}
          {{ .K }}={{ .V | trimSpace | toJSON }}
          {{ end }}{{ end -}}
          {{ end -}}
        END
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }
  }
}
