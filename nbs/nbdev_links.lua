-- nbdev's "source" links need a repository's address, and are dead until there is one.
function Para(paragraph)
  local link = paragraph.content[1]
  if #paragraph.content == 1 and link.t == "Link" and link.target:find("^/blob/") then
    return {}
  end
end

-- nbdev links `Class.method` to a heading that it does not write. The class's is the nearest.
function Link(link)
  link.target = link.target:gsub("^(/[%w_/]+%.html#[%w_]+)%.[%w_]+$", "%1")
  return link
end
