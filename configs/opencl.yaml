backend: opencl
