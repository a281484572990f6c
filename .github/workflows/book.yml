name: Book

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: book-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  laptop:
    name: Tests and the laptop book
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/cache@v4
        with:
          path: _build/.cache
          key: chapters-laptop-${{ github.sha }}
          restore-keys: chapters-laptop-
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/iclbook
          key: downloads-${{ hashFiles('src/iclbook/recorded/*/provenance.json') }}
      - run: bash .ci/run
      - run: cp _build/claims.json _build/html/
      - uses: actions/upload-artifact@v4
        with:
          name: laptop
          path: _build/html

  colab:
    name: Notebooks beside Colab's packages
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      # Colab's torch is the CPU build too, and the default one is several GB.
      - run: pip install --no-deps --constraint .ci/colab.txt --index-url https://download.pytorch.org/whl/cpu torch
      - run: bash .ci/colab

  paper:
    name: The paper book, on a GPU
    needs: laptop
    # A pull request is a stranger's code, and never gets the self-hosted runner.
    if: vars.ICLBOOK_GPU == 'true' && github.event_name != 'pull_request'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 2880
    env:
      ICLBOOK_PROFILE: paper
      # Needed only for a gated model.
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
    steps:
      - uses: actions/checkout@v4
        with:
          # .venv and the chapter cache stay on the runner, also after a failure.
          clean: false
      - run: nvidia-smi
      - run: python3 run.py build
      - run: .venv/bin/iclbook claims --check
      - run: cp _build/claims.json _build/html/
      - uses: actions/upload-artifact@v4
        with:
          name: paper
          path: _build/html

  publish:
    name: Publish the site and its notebooks
    needs: [laptop, paper]
    if: >-
      !cancelled() && github.ref == 'refs/heads/main' && github.event_name != 'pull_request'
      && needs.laptop.result == 'success'
      && contains(fromJSON('["success", "skipped"]'), needs.paper.result)
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: ${{ needs.paper.result == 'success' && 'paper' || 'laptop' }}
          path: site
      # Colab opens notebooks only from a branch.
      - name: Put the notebooks on the gh-pages branch
        env:
          TOKEN: ${{ github.token }}
        run: |
          git init --quiet --initial-branch gh-pages branch
          cp -r site/notebooks branch/
          cd branch
          git add --all
          git -c user.name='github-actions[bot]' \
            -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --quiet --message "Publish $GITHUB_SHA"
          git push --force "https://x-access-token:$TOKEN@github.com/$GITHUB_REPOSITORY" gh-pages
      # A push with the workflow's token starts no Pages build, so the site is deployed directly.
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site
      - id: deployment
        uses: actions/deploy-pages@v4
