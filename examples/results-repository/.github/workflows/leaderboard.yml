name: Leaderboard

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install human-parsing-c
        # From a file, since a repository's variables do not reach a pull request from a fork.
        shell: python
        run: |
          import pathlib, subprocess, sys, tomllib
          site = tomllib.loads(pathlib.Path("site.toml").read_text("utf-8-sig"))
          package = site.get("package") or sys.exit("Set `package` in site.toml; see README.md.")
          subprocess.run([sys.executable, "-m", "pip", "install", package], check=True)
      - name: Check every result
        run: evaluator check results --site site.toml
      - name: Make the site
        run: evaluator leaderboard results --site site.toml --out site
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
