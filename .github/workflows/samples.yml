name: samples
on: [push, pull_request]

jobs:
  package:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - run: pip install ".[cuda]"
      - uses: actions/cache@v4
        with:
          path: .shader-cache
          key: shaders-${{ github.sha }}
          restore-keys: shaders-
      - name: Build and package each sample
        run: |
          mkdir dist
          for library_path in samples/*/library.yaml; do
            sample_name=$(basename "$(dirname "$library_path")")
            irtools package "$library_path" -o "dist/$sample_name.zip" \
              --cache .shader-cache --keep-going --diagnostics github
          done
      - uses: actions/upload-artifact@v4
        with:
          name: shaders
          path: dist/*.zip
