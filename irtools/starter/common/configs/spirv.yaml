# yaml-language-server: $schema=../.schemas/target.json
extends: spirv
version: "1.2"
