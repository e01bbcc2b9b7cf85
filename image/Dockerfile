# From the root of the repository: docker build -f image/Dockerfile -t localhost/svclb:0.2.0 .

# The minor version is pinned because node:ffi is experimental, and may change in the next one.
FROM docker.io/library/node:26.10-trixie-slim AS build
WORKDIR /build
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run build

# The same Debian as above, without the npm, Yarn and C headers of Node's own image.
# Keep it recent: an nft can crash on a rule set that the host's newer one wrote.
FROM docker.io/library/debian:trixie-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
      conntrack iproute2 iptables libatomic1 libstdc++6 nftables \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb /usr/include/iproute2
COPY --from=build /usr/local/bin/node /usr/local/bin/node
COPY --from=build /build/package.json /opt/svclb/
COPY --from=build /build/dist /opt/svclb/dist
RUN ln -s /opt/svclb/dist/main.js /usr/local/bin/svclb

# No CMD: k3s passes klipper's variables and no argument. No USER: only root gets added capabilities.
ENTRYPOINT ["svclb"]
