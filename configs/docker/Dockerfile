# From the repository's root: docker build -f configs/docker/Dockerfile -t kontinuum-pulse .
# The full image has the compiler that SQLite's binding needs where no prebuilt one can be fetched.
FROM node:22-bookworm AS build
WORKDIR /src
COPY . .
RUN npm ci --ignore-scripts --no-audit --no-fund && npm run build && npm pack --ignore-scripts
RUN npm install --global --prefix /opt/pulse --allow-scripts=better-sqlite3,classic-level ./kontinuum-pulse-*.tgz

FROM node:22-bookworm-slim
COPY --from=build /opt/pulse /opt/pulse
ENV PATH=/opt/pulse/bin:$PATH
RUN install -d -o node -g node -m 700 /data
USER node
WORKDIR /data
VOLUME /data
EXPOSE 7400
HEALTHCHECK --start-period=30s CMD ["node", "-e", "fetch(require('/data/node/running.json').admin_url + '/health/ready').then((r) => process.exit(r.ok ? 0 : 1))"]
CMD ["pulse-node", "start", "--dir", "/data/node"]
