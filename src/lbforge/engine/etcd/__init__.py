"""etcd's data on the hosts: finding it, saving it and erasing it."""
