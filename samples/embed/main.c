/* Run a kernel from an embedded artifact:  irtools build && cc main.c -lOpenCL && ./a.out */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

#include "build/spirv/patterns.h"

enum { IMAGE_SIZE = 16 };

static void check_status(cl_int status, const char *function_name)
{
    if (status != CL_SUCCESS) {
        fprintf(stderr, "%s failed with status %d\n", function_name, status);
        exit(1);
    }
}

int main(void)
{
    cl_platform_id platform;
    cl_device_id device;
    cl_int status;
    check_status(clGetPlatformIDs(1, &platform, NULL), "clGetPlatformIDs");
    check_status(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "clGetDeviceIDs");
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);

    cl_program program = clCreateProgramWithIL(context, patterns_spirv.bytes, patterns_spirv_size, &status);
    check_status(status, "clCreateProgramWithIL");
    check_status(clBuildProgram(program, 1, &device, "", NULL, NULL), "clBuildProgram");

    static float image[IMAGE_SIZE][IMAGE_SIZE][3];
    size_t global_size[] = {IMAGE_SIZE, IMAGE_SIZE};
    cl_uint tile_index = patterns_spirv_slot_0;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_WRITE_ONLY, sizeof image, NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "render", NULL);
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    clSetKernelArg(kernel, 1, sizeof tile_index, &tile_index);
    check_status(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global_size, NULL, 0, NULL, NULL),
                 "clEnqueueNDRangeKernel");
    check_status(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof image, image, 0, NULL, NULL),
                 "clEnqueueReadBuffer");

    for (int y = 0; y < IMAGE_SIZE; y += 2) {
        for (int x = 0; x < IMAGE_SIZE; x++)
            putchar(image[y][x][0] > 0.5f ? '#' : '.');
        putchar('\n');
    }
}
