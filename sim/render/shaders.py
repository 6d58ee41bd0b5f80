"""The GLSL programs. Light is worked out at the vertices, since in software it is the pixels that cost."""

VERTEX = """
uniform mat4 camera;
uniform mat4 sun;
uniform vec3 to_sun;
uniform vec3 eye;
uniform mat4 placement;  // Its columns are the position, the quaternion, the scale and the tint.
in vec3 point;
in vec3 normal;
in vec3 color;
out vec3 shaded;
out vec3 sunlit;
out vec3 in_sun;
out vec2 on_table;

vec3 turn(vec3 v) {
    vec3 twice = 2.0 * cross(placement[1].xyz, v);
    return v + placement[1].w * twice + cross(placement[1].xyz, twice);
}

void main() {
    vec3 world = placement[0].xyz + turn(point * placement[2].xyz);
    vec3 facing = turn(normal);
    gl_Position = camera * vec4(world, 1.0);
#if defined(TABLE) || defined(FLOOR)
    shaded = color * placement[3].rgb;
    on_table = world.xy * 10.0;
#else
    vec3 paint = color * placement[3].rgb;
    vec3 to_eye = normalize(eye - world);
    float direct = max(1.2 * dot(facing, to_sun) - 0.2, 0.0);  // Grazing light would show the shadow map's pixels.
    float gloss = pow(max(dot(facing, normalize(to_eye + to_sun)), 0.0), 24.0);
    shaded = paint * (0.43 + 0.09 * facing.z + 0.27 * max(dot(facing, to_eye), 0.0));
    sunlit = (paint * 0.3 + 0.07 * gloss) * direct;
#endif
    in_sun = (sun * vec4(world + 0.005 * facing, 1.0)).xyz * 0.5 + 0.5;
}
"""

FRAGMENT = """
uniform sampler2DShadow shadows;
uniform float label;
uniform mat4 placement;
in vec3 shaded;
in vec3 sunlit;
in vec3 in_sun;
in vec2 on_table;
out vec4 pixel;

float sunshine() {
#if SHADOWS == 0
    return 1.0;
#elif SHADOWS == 1
    return texture(shadows, in_sun);
#else
    return 0.25 * (textureOffset(shadows, in_sun, ivec2(-1, 0)) + textureOffset(shadows, in_sun, ivec2(1, 0))
                 + textureOffset(shadows, in_sun, ivec2(0, -1)) + textureOffset(shadows, in_sun, ivec2(0, 1)));
#endif
}

void main() {
#if defined(GEOMETRY)
    pixel = vec4(1.0 / gl_FragCoord.w, label, 0.0, 1.0);
#elif defined(FLOOR)
    pixel = vec4(shaded, 1.0);
#elif defined(TABLE)
    vec2 to_line = abs(fract(on_table - 0.5) - 0.5) / fwidth(on_table);  // In pixels. Lines are 10 cm apart.
    float grid = 0.93 + 0.07 * min(min(to_line.x, to_line.y), 1.0);
    pixel = vec4(shaded * grid * (0.7 + 0.3 * sunshine()), 1.0);
#else
    pixel = vec4(shaded + sunlit * sunshine(), placement[3].a);
#endif
}
"""

DEPTH_ONLY = "void main() {}"


def sources(kind: str, shadows: int) -> tuple[str, str]:
    """Vertex and fragment shaders for a `BODY`, the `TABLE`, the `FLOOR`, the sun's `DEPTH` or any `GEOMETRY`."""
    header = f"#version 330 core\n#define {kind}\n#define SHADOWS {shadows}\n"
    return header + VERTEX, header + (DEPTH_ONLY if kind == "DEPTH" else FRAGMENT)
