/* What both shims share. The environment steers them, and is read at each call.

   SHIM_MALI     the device says that it is a Mali
   SHIM_LOG      a file that gets a line for each kernel that is compiled, or loaded from a saved binary
   SHIM_TROUBLE  "KIND N": from the Nth call that could have it, there is trouble of that kind: lose, drop or stall */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

static void note(const char *line)
{
    FILE *log = fopen(setting("SHIM_LOG"), "a");
    if (log) {
        fprintf(log, "%s\n", line);
        fclose(log);
    }
}

static bool trouble(const char *kind)
{
    static char last[64];
    static int calls;
    const char *now = setting("SHIM_TROUBLE");
    if (strcmp(now, last))
        snprintf(last, sizeof last, "%s", now), calls = 0;
    return !strncmp(now, kind, strlen(kind)) && ++calls >= atoi(now + strlen(kind));
}
