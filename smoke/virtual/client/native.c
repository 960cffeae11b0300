/* The library that a framework loads in place of libtpu. `nox -s native` builds libvirtualtpu.so from this file.
 *
 * PJRT's functions are written in Python. Only those are here that must work without the interpreter. */

#include <stdatomic.h>
#include <stdint.h>

/* These come from the Python that loads the library. */
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
void *PyImport_ImportModule(const char *name);
void *PyObject_CallMethod(void *object, const char *name, const char *format, ...);
void *PyLong_AsVoidPtr(void *number);
void PyErr_Print(void);

/* Every framework asks here for the table of functions. */
void *GetPjrtApi(void) {
    int state = PyGILState_Ensure();
    void *module = PyImport_ImportModule("_tpuenv.virtual.client.api");
    void *address = module ? PyObject_CallMethod(module, "table", 0) : 0;
    void *table = address ? PyLong_AsVoidPtr(address) : 0;
    if (!table) PyErr_Print();
    PyGILState_Release(state);
    return table;
}

/* This does nothing, and returns no error. */
void *tpuenv_nothing(void) { return 0; }

/* Frameworks destroy objects while a Python exception is on its way, which a callback would swallow, and also
 * after the interpreter has ended. So the handle only goes into a ring, which Python empties later. */
enum { SLOTS = 1 << 24 };
const uint32_t tpuenv_ring_slots = SLOTS;
_Atomic uint64_t tpuenv_ring[SLOTS];
static _Atomic uint32_t written;

struct destroy_arguments {
    uint64_t struct_size, extension_start, handle;
};

void *tpuenv_destroy(const struct destroy_arguments *arguments) {
    if (arguments->handle) tpuenv_ring[written++ % SLOTS] = arguments->handle;
    return 0;
}
