// What a tab remembers across a reload. Other tabs have their own, and closing it forgets all.

// Servers behind one proxy share an origin, but nothing else.
const storedAs = (name) => `quire-${name}:${location.pathname}`;

export function recall(name) {
  try {
    return JSON.parse(sessionStorage.getItem(storedAs(name)));
  } catch {
    return null; // The browser may forbid storage.
  }
}

// Returns whether there was room. If not, the old value is forgotten too.
export function remember(name, value) {
  try {
    sessionStorage.removeItem(storedAs(name));
    sessionStorage.setItem(storedAs(name), JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
