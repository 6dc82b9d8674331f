ARG GO_IMAGE=golang:1.27
# Tasks are processes in this image, so choose one that has the programs they need. It must have a shell.
ARG BASE_IMAGE=debian:stable-slim

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -buildvcs=false -o /out/berth ./cmd/berth

FROM ${BASE_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/berth /usr/local/bin/berth
EXPOSE 7440/tcp 7440/udp
CMD ["berth", "help"]
