// Names, errors and payloads come from users. They only ever become text nodes.

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter((child) => child != null));
  return node;
}

export const number = (n) => Math.round(n).toLocaleString("en-US");

export function age(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(35000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
