ARG GO_IMAGE=golang:1.26
FROM ${GO_IMAGE} AS build
ARG VERSION=dev
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /tailpost ./cmd/tailpost

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /tailpost /tailpost
USER 65532:65532
# Loopback would be out of reach of probes and scrapers. The dashboard is off until TAILPOST_DASHBOARD_PASSWORD is set.
ENV TAILPOST_LISTEN=0.0.0.0:7678 TAILPOST_PUSH_LISTEN=0.0.0.0:7679
EXPOSE 7678
ENTRYPOINT ["/tailpost"]
CMD ["relay"]
