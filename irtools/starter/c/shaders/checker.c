void shade(float u, float v, float *rgb)
{
    static const float colours[2][3] = {{0.02f, 0.05f, 0.15f}, {0.9f, 0.7f, 0.4f}};
    const float *colour = colours[((int)(8 * u) + (int)(8 * v)) % 2];
    for (int channel = 0; channel < 3; channel++)
        rgb[channel] = colour[channel];
}
