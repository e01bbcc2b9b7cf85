# A tag such as v1.2.3 publishes:
#   ghcr.io/OWNER/svclb:1.2.3           the image, for amd64 and arm64
#   oci://ghcr.io/OWNER/charts/svclb    the Helm chart
#   a GitHub release                    the npm tarball, the chart and svclb.yaml
# Each job waits for the one before, so nothing that is published names an image that is not.
name: Release

on:
  push:
    tags: ['v[0-9]*']

permissions: {}

jobs:
  # The build runs the code of npm packages, so its job gets no permission to publish.
  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      namespace: ${{ steps.names.outputs.namespace }}
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - uses: azure/setup-helm@v5
        with:
          version: v4.2.0
      - name: Name the release
        id: names
        # An image's name must be in lower case, and a GitHub account's need not be.
        run: |
          echo "namespace=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"
          echo "version=${GITHUB_REF_NAME#v}" >>"$GITHUB_OUTPUT"
      - name: Check the tag, and package the tarball, the chart and the manifest
        env:
          NAMESPACE: ${{ steps.names.outputs.namespace }}
        run: .ci/package-release "$GITHUB_REF_NAME" "$NAMESPACE/svclb" release
      - uses: actions/upload-artifact@v7
        with:
          name: release
          path: release
          if-no-files-found: error

  # Each architecture has a runner of its own, since an emulator would not show that its FFI works.
  build-image:
    needs: package
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
    env:
      IMAGE: ${{ needs.package.outputs.namespace }}/svclb:${{ needs.package.outputs.version }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: docker/build-push-action@v7
        with:
          context: .
          file: image/Dockerfile
          load: true
          tags: ${{ env.IMAGE }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ needs.package.outputs.version }}
      - name: Run it with --ffi on
        run: docker run --rm --network none --entrypoint bash "$IMAGE" -c "$(cat .ci/check-image)"
      - name: Save it
        run: docker save --output image.tar "$IMAGE"
      - uses: actions/upload-artifact@v7
        with:
          name: image-${{ matrix.arch }}
          path: image.tar
          retention-days: 1

  image:
    needs: [package, build-image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: image-*
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push the images that were run, and one name for both
        env:
          IMAGE: ${{ needs.package.outputs.namespace }}/svclb:${{ needs.package.outputs.version }}
        run: |
          for arch in amd64 arm64; do
            docker load --input "image-$arch/image.tar"
            docker push "$IMAGE-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"

  chart:
    needs: [package, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: release
          path: release
      - uses: azure/setup-helm@v5
        with:
          version: v4.2.0
      - name: Push the chart
        env:
          NAMESPACE: ${{ needs.package.outputs.namespace }}
          TOKEN: ${{ github.token }}
        run: |
          helm registry login "${NAMESPACE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push release/svclb-chart-*.tgz "oci://$NAMESPACE/charts"

  release:
    needs: chart
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: release
          path: release
      - name: Create the GitHub release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --generate-notes)
          if [[ $GITHUB_REF_NAME == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" release/*
