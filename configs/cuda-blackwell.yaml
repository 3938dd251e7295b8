extends: cuda
arch: sm_100
