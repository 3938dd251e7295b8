# yaml-language-server: $schema=../.schemas/target.json
extends: cuda
arch: sm_75
