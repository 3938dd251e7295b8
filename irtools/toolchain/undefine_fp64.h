/* Included after OpenCL's builtins are declared, so that their double overloads stay available. */
#undef cl_khr_fp64
