# `make docs` builds this site into site/. A broken link, or a page that `nav` lacks, fails the build.
site_name: executor-pool
strict: true
exclude_docs: hooks/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - choosing.md
  - Guides:
      - Build:
          - tools.md
          - planners.md
          - conversations.md
          - limits.md
          - governance.md
          - rules.md
          - tenants.md
          - waiting.md
          - webhooks.md
          - files.md
          - toolkit.md
          - programs.md
          - mcp.md
          - http-api.md
          - testing.md
          - from-celery.md
      - Run:
          - workers.md
          - redis.md
          - cluster.md
          - deploy.md
          - operations.md
          - audit-and-replay.md
          - upgrading.md
  - Concepts:
      - concepts.md
      - guarantees.md
      - retention.md
      - state-machine.md
      - performance.md
      - architecture.md
  - Reference:
      - reference.md
      - call-rules.md
      - agent-rules.md
      - toolkit-reference.md
      - providers.md
      - Finding a command: commands.md
      - reference/commands.md
      - reference/python-api.md
      - reference/http-routes.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]

extra_css: [style.css]

markdown_extensions:
  - attr_list
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.superfences

hooks: [docs/hooks/repository.py]

plugins:
  - search
