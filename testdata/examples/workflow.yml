# A GitHub Actions workflow that runs a pull request's tests in a box.
name: tests
on: pull_request
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install box
        env:
          # A repository variable: the address of a box_VERSION_amd64.deb from `make dist`.
          # The package also loads the AppArmor profile that this runner needs.
          BOX_DEB: ${{ vars.BOX_DEB }}
        run: |
          curl -fsSL -o "$RUNNER_TEMP/box.deb" "$BOX_DEB"
          sudo apt-get install -y "$RUNNER_TEMP/box.deb"
          box doctor
      - name: Test
        # With --policy, the pull request's own sandbox.toml is not read.
        run: |
          echo 'network.allow = ["@npm"]' >"$RUNNER_TEMP/policy.toml"
          box run --policy "$RUNNER_TEMP/policy.toml" --changes discard --receipt "$RUNNER_TEMP/receipt.json" -- sh -c 'npm ci && npm test'
          jq -e '.denied_total == 0' "$RUNNER_TEMP/receipt.json"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: receipt
          path: ${{ runner.temp }}/receipt.json
