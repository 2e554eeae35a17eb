# Save as .github/workflows/cluster.yml, in a repository that has cluster.yml and cluster.sh.
# Give the environment `cluster` the secret SSH_KEY and required reviewers, and set the variable
# LBFORGE_PACKAGE to what pip should install, such as git+https://HOST/lbforge.git@COMMIT.
name: cluster

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 5 * * *"

permissions:
  contents: read

jobs:
  cluster:
    runs-on: ubuntu-latest # It must reach the hosts, or their bastion, by SSH.
    environment: cluster
    timeout-minutes: 120
    concurrency:
      # One upgrade at a time. A review or a drift check never takes a waiting upgrade's place.
      group: cluster-${{ github.event_name }}-${{ github.ref }}
      cancel-in-progress: false
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "$LBFORGE_PACKAGE"
        env:
          LBFORGE_PACKAGE: ${{ vars.LBFORGE_PACKAGE }}
      - name: Review
        if: github.event_name == 'pull_request'
        run: sh cluster.sh review
        env:
          SSH_KEY: ${{ secrets.SSH_KEY }}
      - name: Upgrade
        if: github.event_name == 'push'
        run: sh cluster.sh upgrade
        env:
          SSH_KEY: ${{ secrets.SSH_KEY }}
      - name: Look for drift
        if: github.event_name == 'schedule'
        run: sh cluster.sh drift
        env:
          SSH_KEY: ${{ secrets.SSH_KEY }}
