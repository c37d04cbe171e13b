// Follows a chat's events, through restarts, proxies' errors and dead lines.
//
// Over HTTP/1.1 a browser opens six connections to a site, for all its tabs together. So only the tab that was used last
// holds its stream open. The others look in for a second now and then.
const [OPEN_SECONDS, GLANCE_SECONDS, LATE_SECONDS, REST_SECONDS] = [25, 1, 10, 2];

export function follow(address, onEvent, onConnection) {
  const tabs = new BroadcastChannel("chat");
  let [cursor, isInUse, source, timer] = [null, false, null, null];

  function connectIn(seconds) {
    clearTimeout(timer);
    timer = setTimeout(connect, 1000 * seconds);
  }

  function connect() {
    const seconds = isInUse ? OPEN_SECONDS : GLANCE_SECONDS;
    source?.close();
    source = new EventSource(`${address}?${new URLSearchParams({ seconds, ...(cursor && { after: cursor }) })}`);
    source.onopen = () => onConnection(true);
    source.onerror = fail; // after an answer such as 502, a browser would not try again by itself
    source.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      cursor = event.cursor;
      if (event.kind !== "pause") return onEvent(event);
      source.close();
      connectIn(isInUse ? 0 : REST_SECONDS);
    };
    clearTimeout(timer);
    timer = setTimeout(fail, 1000 * (seconds + LATE_SECONDS));
  }

  function fail() {
    source.close();
    onConnection(false);
    connectIn(REST_SECONDS * Math.random());
  }

  function setInUse(wanted) {
    if (wanted === isInUse) return;
    isInUse = wanted;
    if (isInUse) tabs.postMessage("in use");
    connect();
  }

  tabs.onmessage = () => setInUse(false);
  for (const type of ["focus", "pointerdown", "keydown"]) addEventListener(type, () => setInUse(true));
  setInUse(true);
}
