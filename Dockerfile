ARG GO_IMAGE=golang:1.26

FROM ${GO_IMAGE} AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY go.mod go.sum ./
RUN ["go", "mod", "download"]
COPY . .
# What klamm version prints.
ARG RELEASE=unreleased
ENV GOFLAGS="'-ldflags=-s -X main.release=${RELEASE}'"
RUN ["go", "build", "-trimpath", "-o", "/out/klamm", "./cmd/klamm"]
# A new volume takes its owner from the image, and scratch has no mkdir.
WORKDIR /out/data

FROM scratch
COPY --from=build /out/klamm /usr/bin/klamm
COPY --from=build --chown=65532:65532 /out/data /data
COPY LICENSE /
USER 65532:65532
ENV KLAMM_LISTENERS=PLAINTEXT://:9092
VOLUME /data
EXPOSE 9092 8092
HEALTHCHECK --interval=2s --timeout=6s --start-period=1m CMD ["klamm", "ready"]
ENTRYPOINT ["klamm"]
CMD ["serve", "--data", "/data", "--http", ":8092"]
