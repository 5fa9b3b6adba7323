# Ready at once, and without a broker: what is left is the time that Docker and a module take.
ARG IMAGE
FROM ${IMAGE}
USER 0
RUN printf '#!/bin/sh\nexec sleep 600\n' >/usr/bin/klamm \
 && printf '#!/bin/sh\nuntil [ -e /tmp/klamm.pid ]; do sleep 0.01; done\n' >/usr/local/bin/await-ready
USER 1000:1000
