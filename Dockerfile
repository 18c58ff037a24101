# perch and the public CA certificates, and nothing else. Before `docker build`:
#
#   cargo static
#   cp /etc/ssl/certs/ca-certificates.crt target/release/
FROM scratch

COPY target/release/ca-certificates.crt /etc/ssl/certs/
COPY target/release/perch /bin/
USER 65534:65534

# Fails here, with "no such file", if the binary is not the static one.
RUN ["/bin/perch", "--version"]

ENTRYPOINT ["/bin/perch"]
