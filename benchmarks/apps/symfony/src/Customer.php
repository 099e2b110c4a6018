<?php

namespace Shop;

use Doctrine\Common\Collections\ArrayCollection;
use Doctrine\Common\Collections\Collection;
use Doctrine\ORM\Mapping as ORM;

#[ORM\Entity, ORM\Table('symfony_customers')]
class Customer
{
    public const COUNT = 100;

    #[ORM\OneToMany(Purchase::class, 'customer')]
    public Collection $purchases;

    public function __construct(
        #[ORM\Id, ORM\Column] public int $id,
        #[ORM\Column] public string $name,
        #[ORM\Column] public string $email,
    ) {
        $this->purchases = new ArrayCollection();
    }
}
