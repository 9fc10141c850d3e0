version: 2
updates:
  # The benchmark's module follows the main one, so they are updated together.
  - package-ecosystem: gomod
    directories: [/, /bench]
    schedule:
      interval: weekly
    groups:
      # Beam gets a pull request of its own, since spanbeam works around some of its internals.
      beam:
        patterns: ["github.com/apache/beam/*"]
      others:
        patterns: ["*"]
        exclude-patterns: ["github.com/apache/beam/*"]
  - package-ecosystem: maven
    directory: /internal/flinktest
    schedule:
      interval: monthly
  - package-ecosystem: github-actions
    directory: /
    schedule:
      interval: monthly
