import numpy as np

from textbook.cases import create_floats, create_output, register_case


@register_case(lambda rng, size: (create_floats(rng, size), create_floats(rng, size), 0.05, 20))
def integrate_velocity_verlet(position, velocity, dt, step_count):
    x, v = position.copy(), velocity.copy()
    acceleration = -np.sin(x)
    for _ in range(step_count):
        x += v * dt + 0.5 * acceleration * dt**2
        new_acceleration = -np.sin(x)
        v += 0.5 * (acceleration + new_acceleration) * dt
        acceleration = new_acceleration
    position[:] = x
    velocity[:] = v


@register_case(lambda rng, size: (create_floats(rng, size, low=0.1), 1.5, 0.1, 12))
def integrate_logistic_rk4(population, rate, h, step_count):
    y = population.copy()
    for _ in range(step_count):
        k1 = rate * y * (1 - y)
        y2 = y + h / 2 * k1
        k2 = rate * y2 * (1 - y2)
        y3 = y + h / 2 * k2
        k3 = rate * y3 * (1 - y3)
        y4 = y + h * k3
        k4 = rate * y4 * (1 - y4)
        y += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    population[:] = y


@register_case(lambda rng, size: (create_floats(rng, size), 0.1, 15))
def integrate_adams_bashforth(state, h, step_count):
    y = state.copy()
    previous_slope = -y
    y += h * previous_slope
    for _ in range(step_count):
        slope = -y
        y += h * (1.5 * slope - 0.5 * previous_slope)
        previous_slope = slope
    state[:] = y


@register_case(lambda rng, size: (create_floats(rng, size), 0.25, 10))
def integrate_wave_equation(displacement, courant_squared, step_count):
    previous = displacement.copy()
    u = displacement.copy()
    following = np.zeros_like(u)
    for _ in range(step_count):
        following[1:-1] = 2 * u[1:-1] - previous[1:-1] + courant_squared * (u[2:] - 2 * u[1:-1] + u[:-2])
        following[0] = following[-1] = 0
        previous, u, following = u, following, previous
    displacement[:] = u


@register_case(lambda rng, size: (create_floats(rng, size, size + 3), 0.2, 6))
def integrate_heat_equation(u, alpha, step_count):
    for _ in range(step_count):
        old = u.copy()
        laplacian = old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] - 4 * old[1:-1, 1:-1]
        u[1:-1, 1:-1] = old[1:-1, 1:-1] + alpha * laplacian


@register_case(lambda rng, size: (*create_floats(rng, 2, size, 3), create_floats(rng, size, low=0), 0.01, 4))
def integrate_n_body(position, velocity, mass, dt, step_count):
    for _ in range(step_count):
        offset = position[None, :, :] - position[:, None, :]
        inverse_cube = (np.sum(offset**2, axis=2) + 0.1) ** -1.5
        velocity += dt * np.sum(offset * (mass * inverse_cube)[:, :, None], axis=1)
        position += dt * velocity


@register_case(lambda rng, size: (0.0, 2.0, 6, create_output(1)))
def integrate_romberg(a, b, level_count, out):
    previous, current = np.zeros(level_count), np.zeros(level_count)
    h = b - a
    previous[0] = 0.5 * h * (np.exp(-a * a) + np.exp(-b * b))
    for i in range(1, level_count):
        h /= 2
        total = 0.0
        for k in range(1, 2 ** (i - 1) + 1):
            total += np.exp(-((a + (2 * k - 1) * h) ** 2))
        current[0] = 0.5 * previous[0] + h * total
        for j in range(1, i + 1):
            current[j] = current[j - 1] + (current[j - 1] - previous[j - 1]) / (4**j - 1)
        previous, current = current, previous
    out[0] = previous[level_count - 1]
