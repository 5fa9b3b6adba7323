ARG GO_IMAGE=golang:1.26
ARG BUSYBOX_IMAGE=busybox:1.37

FROM ${GO_IMAGE} AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY go.mod go.sum ./
RUN ["go", "mod", "download"]
COPY . .
# What klamm version prints.
ARG RELEASE=unreleased
ENV GOFLAGS="'-ldflags=-s -X github.com/klamm-mq/klamm/internal/release.name=${RELEASE}'"
RUN ["go", "build", "-trimpath", "-pgo", "cmd/klamm/klamm.pgo", "-o", "/out/usr/bin/klamm", "./cmd/klamm"]
# Where Kafka's images keep data, with their user. A new volume takes its owner from these.
RUN ["install", "-d", "-o", "1000", "-g", "0", "-m", "775", "/out/var/lib/kafka/data", "/out/var/lib/kafka", "/out/bitnami/kafka/data", "/out/bitnami/kafka"]
RUN ["install", "-d", "-m", "1777", "/out/tmp"]

# For the Kafka modules of Testcontainers, which need a shell and the scripts of Kafka's images. See docs/testcontainers.md.
#   docker build --target testcontainers -t klamm-testcontainers:8.0.0 .
FROM ${BUSYBOX_IMAGE} AS testcontainers
COPY --from=build /out /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY LICENSE /
COPY deploy/testcontainers/bin /usr/local/bin
COPY deploy/testcontainers/docker /etc/confluent/docker
# The modules' scripts edit /etc/confluent/docker, and write to the working directory.
RUN chmod -R 755 /usr/local/bin && chown -R 1000:0 /etc/confluent/docker && chmod -R 775 /etc/confluent/docker \
 && mkdir -p /etc/kafka/docker && ln -s /etc/confluent/docker/run /etc/kafka/docker/run && ln -s /usr/local/bin/sh /bin/bash
WORKDIR /tmp
USER 1000:1000
ENV KLAMM_IN_IMAGE=true
HEALTHCHECK --interval=100ms --timeout=15s --start-period=1m CMD ["health-check"]
# It has no ENTRYPOINT, since the modules of Java and Python set only the command.
CMD ["/etc/confluent/docker/run"]

# The main image is the last, and so the default.
FROM scratch
COPY --from=build /out /
# For reaching an issuer of tokens, or any other service, over HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY LICENSE /
USER 1000:1000
# Moves the defaults: every interface, and /var/lib/kafka/data.
ENV KLAMM_IN_IMAGE=true
VOLUME /var/lib/kafka/data
EXPOSE 9092 8092
HEALTHCHECK --interval=2s --timeout=6s --start-period=1m CMD ["klamm", "ready"]
ENTRYPOINT ["klamm"]
CMD ["serve"]
