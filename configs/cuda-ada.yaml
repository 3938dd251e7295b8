extends: cuda
arch: sm_89
