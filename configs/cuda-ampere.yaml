extends: cuda
arch: sm_80
