# napbox as a server for a cluster. From the root of the checkout:
#   cargo build --release --locked && docker build --file deploy/Dockerfile --tag napbox target/release
# The base needs a C library at least as new as that of the machine that built napbox.
ARG BASE=gcr.io/distroless/cc-debian12
FROM ${BASE}
COPY napbox /usr/local/bin/napbox
USER 1000:1000
ENV NAPBOX_STATE_DIR=/state/napbox
ENTRYPOINT ["/usr/local/bin/napbox"]
CMD ["serve", "--http", "0.0.0.0:8000"]
