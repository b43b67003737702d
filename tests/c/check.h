// What the C tests share.
#include <c2net.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n%s\n", __LINE__, #condition, c2net_last_error()), exit(1)))
#define OK(call) CHECK((call) == C2NET_STATUS_OK)
#define FAILS(call, status, words) CHECK((call) == C2NET_STATUS_##status && strstr(c2net_last_error(), words))
