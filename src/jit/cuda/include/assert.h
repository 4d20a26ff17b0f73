// Included before every unit, after its macro definitions, so that NDEBUG takes effect.
#undef assert
#ifdef NDEBUG
#define assert(...) void(0)
#else
#define assert(...) ((__VA_ARGS__) ? void(0) : __kiln_assertion_failed(#__VA_ARGS__))
#endif
